/* gather and scatter_add, each the other's backward. In the two ops the indices have the values'
 * sizes in all other dimensions; the public functions cut and pad to fit. */

#include "autograd/builtin/reduction.h"
#include "autograd/sharding/rule.h"
#include "kernels/math/indexing.h"
#include "ops/indices.h"

enum { VALUES, INDICES };

typedef struct gather_attributes {
    int dimension;
    int64_t size; /* for scatter_sum: the result's size along that dimension */
} gather_attributes;

/* Describes the operands to the kernels, and checks the range of the indices. */
static bool describe(hp_ctx *c, const op_call *call, const tensor *whole, const tensor *picked,
                     gather_arguments *out) {
    int along = ((const gather_attributes *)call->attributes)->dimension;
    *out = (gather_arguments){
        .dtype = whole->dtype,
        .whole = tensor_data(whole),
        .picked = tensor_data(picked),
        .indices = tensor_data(call->inputs[INDICES]),
        .outer = shape_count_between(&whole->shape, 0, along),
        .size = whole->shape.sizes[along],
        .count = picked->shape.sizes[along],
        .inner = shape_count_between(&whole->shape, along + 1, whole->shape.rank),
    };
    return indices_check_range(c, call->inputs[INDICES], out->size, NULL, "index");
}

static bool gather_infer(hp_ctx *c, op_call *call) {
    return indices_check_dtype(c, call->inputs[INDICES], "index") &&
           op_add_output(c, call, call->inputs[VALUES]->dtype, &call->inputs[INDICES]->shape);
}

static bool gather_kernel(hp_ctx *c, const op_call *call) {
    gather_arguments arguments;
    if (!describe(c, call, call->inputs[VALUES], call->outputs[0], &arguments))
        return false;
    kernel_gather(c, &arguments);
    return true;
}

static bool scatter_infer(hp_ctx *c, op_call *call) {
    const gather_attributes *a = call->attributes;
    shape result = call->inputs[VALUES]->shape;
    result.sizes[a->dimension] = a->size;
    return indices_check_dtype(c, call->inputs[INDICES], "index") &&
           op_add_output(c, call, call->inputs[VALUES]->dtype, &result);
}

static bool scatter_kernel(hp_ctx *c, const op_call *call) {
    gather_arguments arguments;
    if (!describe(c, call, call->outputs[0], call->inputs[VALUES], &arguments))
        return false;
    kernel_scatter_add(c, &arguments);
    return true;
}

extern const op gather_op, scatter_sum_op;

static void gather_backward(hp_ctx *c, op_gradients *g) {
    int along = ((const gather_attributes *)g->attributes)->dimension;
    gather_attributes back = {.dimension = along,
                              .size = g->input_specs[VALUES].shape.sizes[along]};
    g->results[VALUES] =
        op_apply(c, &scatter_sum_op, &back, HP_TENSORS(g->grads[0], g->inputs[INDICES]));
}

static void scatter_backward(hp_ctx *c, op_gradients *g) {
    g->results[VALUES] =
        op_apply(c, &gather_op, g->attributes, HP_TENSORS(g->grads[0], g->inputs[INDICES]));
}

static void gather_shard(rule *r) {
    int along = ((const gather_attributes *)r->call->attributes)->dimension;
    rule_label_all_but(r, 1U << along, 0);
    rule_label_all(r, along, OP_INPUT(VALUES));
}

static void scatter_shard(rule *r) {
    int along = ((const gather_attributes *)r->call->attributes)->dimension;
    rule_label_all_but(r, 1U << along, 0);
    int picks = rule_add_label(r);
    rule_bind(r, picks, VALUES, along);
    rule_bind(r, picks, INDICES, along);
}

OP_DEFINE(gather, sizeof(gather_attributes), .shard = gather_shard, .linear = {OP_INPUT(VALUES)},
          .infer = gather_infer, .kernel = gather_kernel, .runs_on_gpu = op_gpu_has_dtypes,
          .dense = OP_ALL, .backward = gather_backward, .saves = {OP_INPUT(INDICES)},
          OP_SAMPLES({"2x3x2 int3:2x5x2", "a.gather(1, b)", &(gather_attributes){.dimension = 1}},
                     {"int9:4x2 int4:3x2", "a.gather(0, b)", &(gather_attributes){0}},
                     {"complex:3 int3:5", "a.gather(0, b)", &(gather_attributes){0}}));

/* scatter_sum is a scatter_add into zeros. */
OP_DEFINE(scatter_sum, sizeof(gather_attributes), .shard = scatter_shard,
          .linear = {OP_INPUT(VALUES)}, .infer = scatter_infer, .kernel = scatter_kernel,
          .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL, .backward = scatter_backward,
          .saves = {OP_INPUT(INDICES)},
          OP_SAMPLES({"2x5 int3:2x5", "a.new_zeros(2, 3).scatter_add(1, b, a)",
                      &(gather_attributes){.dimension = 1, .size = 3}}));

/* Cuts `x` to the sizes of the indices in every dimension but `except`. */
static hp_tensor cut_to_indices(hp_ctx *c, hp_tensor x, hp_tensor indices, int except) {
    const tensor *whole = tensor_of(c, x);
    const tensor *picks = tensor_of(c, indices);
    if (!whole || !picks)
        return POISON;
    bool fits = whole->shape.rank == picks->shape.rank;
    for (int dimension = 0; fits && dimension < whole->shape.rank; dimension++) {
        if (dimension == except || whole->shape.sizes[dimension] == picks->shape.sizes[dimension])
            continue;
        fits = whole->shape.sizes[dimension] > picks->shape.sizes[dimension];
        x = hp_slice(c, x, dimension, 0, picks->shape.sizes[dimension], 1);
    }
    if (!fits)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the indices %s do not fit inside %s",
                      shape_describe(&picks->shape).text, shape_describe(&whole->shape).text);
    return x;
}

hp_tensor hp_gather(hp_ctx *c, hp_tensor x, int64_t dimension, hp_tensor indices) {
    gather_attributes a = {0};
    if (!reduction_read_dimension(c, "gather", x, dimension, &a.dimension))
        return op_abandon(c);
    scope opened = scope_open(c);
    return scope_close_returning(
        c, opened,
        op_apply(c, &gather_op, &a,
                 HP_TENSORS(cut_to_indices(c, x, indices, a.dimension), indices)));
}

/* scatter_add's inputs are x, the indices and the source, and its attribute is the dimension. */
static hp_tensor scatter_add_formula(hp_ctx *c, const void *dimension, const hp_tensor *inputs) {
    int along = *(const int *)dimension;
    hp_dtype dtype = hp_tensor_dtype(c, inputs[0]);
    hp_dtype source_dtype = hp_tensor_dtype(c, inputs[2]);
    if (dtype != source_dtype)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "dtypes differ, %s and %s", dtype_name(dtype),
                      dtype_name(source_dtype));
    cut_to_indices(c, inputs[0], inputs[1], along); /* only to check that they fit */
    gather_attributes a = {.dimension = along, .size = hp_tensor_size(c, inputs[0], along)};
    hp_tensor sums = op_apply(c, &scatter_sum_op, &a,
                              HP_TENSORS(cut_to_indices(c, inputs[2], inputs[1], -1), inputs[1]));
    int64_t rank = hp_tensor_rank(c, sums);
    int64_t amounts[2 * HP_MAX_RANK] = {0};
    int64_t count = 0;
    for (int64_t back = 0; back < rank; back++) {
        amounts[2 * back + 1] =
            hp_tensor_size(c, inputs[0], -1 - back) - hp_tensor_size(c, sums, -1 - back);
        if (amounts[2 * back + 1] > 0)
            count = 2 * back + 2;
    }
    return hp_add(c, inputs[0], count > 0 ? hp_pad(c, sums, amounts, count, 0) : sums);
}

OP_DEFINE(scatter_add, .compose = scatter_add_formula,
          OP_SAMPLES({"3x4 int4:2x6 2x6", "a.scatter_add(1, b, c)", &(int){1}},
                     {"int5:3x2 int3:4x2 int5:5x3", "a.scatter_add(0, b, c)", &(int){0}}));

hp_tensor hp_scatter_add(hp_ctx *c, hp_tensor x, int64_t dimension, hp_tensor indices,
                         hp_tensor source) {
    int along;
    if (!reduction_read_dimension(c, "scatter_add", x, dimension, &along))
        return op_abandon(c);
    return op_apply(c, &scatter_add_op, &along, HP_TENSORS(x, indices, source));
}
