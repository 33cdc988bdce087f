/* amax, amin, argmax, argmin and topk. Elements are compared as float64 or int64, which hold every
 * real dtype exactly. */
#include "autograd/builtin/sum.h"
#include "autograd/sharding/rule.h"
#include "kernels/math/search.h"
#include "ops/statistics.h"

/* Arranges x to be ranked along `over`. It gives the tensor that *out points into, for the caller
 * to release, or NULL after an error. */
static tensor *arrange_for_ranking(hp_ctx *c, tensor *x, dimension_set over, bool largest_first,
                                   ranking_arguments *out) {
    hp_dtype dtype = dtype_is_differentiable(x->dtype) ? HP_FLOAT64 : HP_INT64;
    reduction_view view;
    if (!reduction_view_create(c, x, over, dtype, &view))
        return NULL;
    *out = (ranking_arguments){
        .values = tensor_host_data(c, view.values),
        .dtype = dtype,
        .extents = {.outer = view.outer, .length = view.length, .inner = view.inner},
        .largest_first = largest_first,
    };
    return view.values;
}

static bool check_ordered(hp_ctx *c, const tensor *x) {
    return x->dtype != HP_COMPLEX64 || REJECT(c, "complex numbers have no order");
}

typedef struct extreme_family {
    bool largest;
    bool gives_index;
} extreme_family;

static bool extreme_infer(hp_ctx *c, op_call *call) {
    const reduction_attributes *how = call->attributes;
    const tensor *x = call->inputs[0];
    shape reduced = reduction_result_shape(&x->shape, ~how->over, false);
    if (shape_count(&reduced) == 0)
        return REJECT(c, "%s is empty where it is reduced, so there is no extreme",
                      shape_describe(&x->shape).text);
    shape result = reduction_result_shape(&x->shape, how->over, how->keep);
    return check_ordered(c, x) &&
           op_add_output(c, call,
                         ((const extreme_family *)call->op->family)->gives_index ? HP_INT64
                                                                                 : x->dtype,
                         &result);
}

static bool extreme_kernel(hp_ctx *c, const op_call *call) {
    const extreme_family *family = call->op->family;
    const reduction_attributes *how = call->attributes;
    const tensor *out = call->outputs[0];
    ranking_arguments ranking;
    tensor *values = arrange_for_ranking(c, call->inputs[0], how->over, family->largest, &ranking);
    if (!values)
        return false;
    kernel_extreme(&ranking, family->gives_index,
                   strided_span_dense(tensor_host_data(c, out), out->dtype));
    object_release(c, values);
    return true;
}

static void extreme_backward(hp_ctx *c, op_gradients *g) {
    dimension_set over = ((const reduction_attributes *)g->attributes)->over;
    const shape *original = &g->input_specs[0].shape;
    hp_tensor is_extreme =
        hp_eq(c, g->inputs[0], reduction_unsqueeze(c, g->outputs[0], original, over));
    hp_tensor share = hp_div(c, reduction_unsqueeze(c, g->grads[0], original, over),
                             builtin_sum(c, is_extreme, over, true, HP_NO_DTYPE));
    g->results[0] = hp_mul(c, share, is_extreme);
}

static void extreme_shard(rule *r) {
    const reduction_attributes *how = r->call->attributes;
    const extreme_family *family = r->call->op->family;
    int reduction = family->largest ? HP_COMM_MAX : HP_COMM_MIN;
    rule_label_reduction(r, how->over, how->keep,
                         family->gives_index ? RULE_CANNOT_REDUCE : reduction);
}

#define EXTREME(is_largest, is_index)                                                     \
    .attributes_size = sizeof(reduction_attributes), .infer = extreme_infer,              \
    .kernel = extreme_kernel, .shard = extreme_shard, .family = &(const extreme_family) { \
        .largest = (is_largest), .gives_index = (is_index)                                \
    }

OP_DEFINE(amax, EXTREME(true, false), .backward = extreme_backward,
          .saves = {OP_INPUT(0) | OP_OUTPUT(0)},
          OP_SAMPLES({"2x3x4", "a.amax((0, 2))", &(reduction_attributes){.over = 0x5}},
                     {"ties:3x7", "a.amax(1, True)",
                      &(reduction_attributes){.over = 0x2, .keep = true}},
                     {"bool:2x9", "a.any(0)", &(reduction_attributes){.over = 0x1}},
                     {"0x2", "a.amax(1)", &(reduction_attributes){.over = 0x2}}));
OP_DEFINE(amin, EXTREME(false, false), .backward = extreme_backward,
          .saves = {OP_INPUT(0) | OP_OUTPUT(0)},
          OP_SAMPLES({"3x4", "a.amin(0)", &(reduction_attributes){.over = 0x1}},
                     {"ties:3x3", "a.amin()", &(reduction_attributes){.over = 0x3}},
                     {"int9:2x3", "a.amin(1)", &(reduction_attributes){.over = 0x2}}));
OP_DEFINE(argmax, EXTREME(true, true),
          OP_SAMPLES({"2x5x3", "a.argmax(1)", &(reduction_attributes){.over = 0x2}},
                     {"ties:3x7", "a.argmax(1, True)",
                      &(reduction_attributes){.over = 0x2, .keep = true}}));
OP_DEFINE(argmin, EXTREME(false, true),
          OP_SAMPLES({"4x3", "a.argmin(0)", &(reduction_attributes){.over = 0x1}},
                     {"int3:3x7", "a.argmin(1)", &(reduction_attributes){.over = 0x2}}));

REDUCTION_EXPORT(amax)
REDUCTION_EXPORT(amin)

hp_tensor statistics_amax(hp_ctx *c, hp_tensor x, reduction_attributes how) {
    return op_apply(c, &amax_op, &how, &x, 1);
}

static hp_tensor find_index(hp_ctx *c, const op *which, hp_tensor x, int64_t dimension, bool keep) {
    reduction_attributes how = {.keep = keep};
    return reduction_read(c, which->name, x, &dimension, 1, &how) ? op_apply(c, which, &how, &x, 1)
                                                                  : op_abandon(c);
}

hp_tensor hp_argmax(hp_ctx *c, hp_tensor x, int64_t dimension, bool keep) {
    return find_index(c, &argmax_op, x, dimension, keep);
}

hp_tensor hp_argmin(hp_ctx *c, hp_tensor x, int64_t dimension, bool keep) {
    return find_index(c, &argmin_op, x, dimension, keep);
}

typedef struct topk_attributes {
    int dimension;
    int64_t k;
    bool largest;
} topk_attributes;

static bool topk_infer(hp_ctx *c, op_call *call) {
    const topk_attributes *a = call->attributes;
    shape result = call->inputs[0]->shape;
    if (a->k < 0 || a->k > result.sizes[a->dimension])
        return REJECT(c, "cannot take %lld of %lld elements", (long long)a->k,
                      (long long)result.sizes[a->dimension]);
    result.sizes[a->dimension] = a->k;
    return check_ordered(c, call->inputs[0]) && op_add_output(c, call, HP_INT64, &result);
}

static bool topk_kernel(hp_ctx *c, const op_call *call) {
    const topk_attributes *a = call->attributes;
    ranking_arguments ranking;
    tensor *values =
        arrange_for_ranking(c, call->inputs[0], 1U << a->dimension, a->largest, &ranking);
    bool is_done = values && kernel_topk(c, &ranking, a->k, tensor_host_data(c, call->outputs[0]));
    object_release(c, values);
    return is_done;
}

static void topk_shard(rule *r) {
    rule_label_all_but(r, 1U << ((const topk_attributes *)r->call->attributes)->dimension, 0);
}

/* The op gives only the indices, with which hp_topk gathers the values. */
OP_DEFINE(topk, sizeof(topk_attributes), .shard = topk_shard, .infer = topk_infer,
          .kernel = topk_kernel,
          OP_SAMPLES({"2x7x2", "a.topk(3, 1).indices",
                      &(topk_attributes){.dimension = 1, .k = 3, .largest = true}},
                     {"ties:9", "a.sort(stable=True).indices[:5]",
                      &(topk_attributes){.dimension = 0, .k = 5}},
                     {"2x3", "a.topk(0).indices",
                      &(topk_attributes){.dimension = 1, .k = 0, .largest = true}}));

hp_tensor hp_topk(hp_ctx *c, hp_tensor x, int64_t k, int64_t dimension, bool largest,
                  hp_tensor *indices) {
    topk_attributes a = {.k = k, .largest = largest};
    hp_tensor found = reduction_read_dimension(c, "topk", x, dimension, &a.dimension)
                          ? op_apply(c, &topk_op, &a, &x, 1)
                          : op_abandon(c);
    if (indices)
        *indices = found;
    return hp_gather(c, x, dimension, found);
}
