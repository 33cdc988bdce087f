/* Picks slices by index, and adds them back: each is the other's backward. */
#include <string.h>

#include "autograd/builtin/builtin.h"
#include "autograd/builtin/reduction.h"
#include "autograd/sharding/rule.h"
#include "common/reduce/reduce.h"
#include "ops/indices.h"
#include "ops/sparse_rows.h"

enum { VALUES, INDICES };

typedef struct index_attributes {
    int dimension;
    /* For index_sum, of the result: */
    int64_t size;            /* along that dimension */
    const hp_layout *layout; /* that it is wanted in, or NULL */
} index_attributes;

/* Moves between whole [outer, size, inner] and picked [outer, count, inner]. Of a sharded whole
 * it has `size` slices from `first` on, and the others count as zeros. */
typedef struct slices {
    char *whole;
    char *picked;
    const int64_t *indices;
    int64_t first;
    int64_t size;
    int64_t count;
    int64_t inner;
    hp_dtype dtype;
} slices;

static int dimension_of(const op_call *call) {
    return ((const index_attributes *)call->attributes)->dimension;
}

static bool infer_with_size(hp_ctx *c, op_call *call, int64_t size) {
    shape result = call->inputs[VALUES]->shape;
    result.sizes[dimension_of(call)] = size;
    return indices_check_dtype(c, call->inputs[INDICES], "index") &&
           op_add_output(c, call, call->inputs[VALUES]->dtype, &result);
}

static bool describe_slices(hp_ctx *c, const op_call *call, const tensor *whole, stripe held,
                            const tensor *picked, slices *out) {
    const tensor *indices = call->inputs[INDICES];
    *out = (slices){
        .whole = tensor_host_data(c, whole),
        .picked = tensor_host_data(c, picked),
        .indices = tensor_host_data(c, indices),
        .first = held.start,
        .size = held.count,
        .count = tensor_count(indices),
        .inner = shape_count_between(&whole->shape, dimension_of(call) + 1, whole->shape.rank),
        .dtype = whole->dtype,
    };
    return indices_check_range(c, indices, held.block_length, NULL, "index");
}

static size_t slice_bytes(const slices *s) {
    return (size_t)s->inner * dtype_size(s->dtype);
}

/* NULL if another worker has it. */
static char *slice_in_whole(const slices *s, int64_t pick) {
    int64_t own = s->indices[pick % s->count] - s->first;
    if (own < 0 || own >= s->size)
        return NULL;
    return s->whole + (size_t)(pick / s->count * s->size + own) * slice_bytes(s);
}

static bool select_infer(hp_ctx *c, op_call *call) {
    return infer_with_size(c, call, tensor_count(call->inputs[INDICES]));
}

static void select_slices(const void *arguments, piece part) {
    const slices *s = arguments;
    for (int64_t pick = part.begin; pick < part.end; pick++) {
        char *picked = s->picked + (size_t)pick * slice_bytes(s);
        const char *source = slice_in_whole(s, pick);
        if (source)
            memcpy(picked, source, slice_bytes(s));
        else
            memset(picked, 0, slice_bytes(s));
    }
}

static bool select_kernel(hp_ctx *c, const op_call *call) {
    slices s;
    stripe held = op_stripe_of_input(call, VALUES, dimension_of(call));
    if (!describe_slices(c, call, call->inputs[VALUES], held, call->outputs[0], &s))
        return false;
    if (s.inner > 0)
        pool_for(c, select_slices, &s, tensor_count(call->outputs[0]) / s.inner,
                 pool_grain_for(s.inner));
    return true;
}

static bool sum_infer(hp_ctx *c, op_call *call) {
    return infer_with_size(c, call, ((const index_attributes *)call->attributes)->size);
}

/* In order and on one thread, since an index may repeat. Only gradients come here. */
static bool sum_kernel(hp_ctx *c, const op_call *call) {
    slices s;
    int64_t size = call->outputs[0]->shape.sizes[dimension_of(call)];
    stripe held = call->place
                      ? call->place->stripes[dimension_of(call)]
                      : (stripe){.blocks = 1, .block_length = size, .start = 0, .count = size};
    if (!describe_slices(c, call, call->outputs[0], held, call->inputs[VALUES], &s))
        return false;
    memset(s.whole, 0, tensor_bytes(call->outputs[0]));
    hp_dtype part = s.dtype == HP_COMPLEX64 ? HP_FLOAT32 : s.dtype;
    int64_t picks = s.inner > 0 ? tensor_count(call->inputs[VALUES]) / s.inner : 0;
    for (int64_t pick = 0; pick < picks; pick++) {
        char *sum = slice_in_whole(&s, pick);
        if (sum)
            reduce_add(part, sum, s.picked + (size_t)pick * slice_bytes(&s),
                       slice_bytes(&s) / dtype_size(part));
    }
    return true;
}

extern const op index_select_op, index_sum_op;

static void select_backward(hp_ctx *c, op_gradients *g) {
    int along = ((const index_attributes *)g->attributes)->dimension;
    if (along == 0 && g->accumulated[VALUES] &&
        sparse_rows_add(c, g->accumulated[VALUES], g->grads[0], g->inputs[INDICES]))
        return;
    const spec *whole = &g->input_specs[VALUES];
    index_attributes back = {.dimension = along,
                             .size = whole->shape.sizes[along],
                             .layout = layout_of_gradient(c, whole->layout)};
    g->results[VALUES] = op_apply_out(c, g->grad_buffers[VALUES], &index_sum_op, &back,
                                      HP_TENSORS(g->grads[0], g->inputs[INDICES]));
}

static void sum_backward(hp_ctx *c, op_gradients *g) {
    g->results[VALUES] =
        op_apply(c, &index_select_op, g->attributes, HP_TENSORS(g->grads[0], g->inputs[INDICES]));
}

/* The operand `picked` has a slice for each index, and `whole` has those that they name. */
static void label_slices(rule *r, int whole, int picked) {
    int along = dimension_of(r->call);
    rule_label_all_but(r, 1U << along, OP_INPUT(INDICES));
    rule_label_reshaped(r,
                        (dimension_range){.operand = INDICES,
                                          .first = 0,
                                          .end = r->call->inputs[INDICES]->shape.rank},
                        (dimension_range){.operand = picked, .first = along, .end = along + 1});
    if (r->label_count == RULE_MAX_LABELS)
        return;
    int named = rule_add_label(r);
    rule_bind(r, named, whole, along);
    r->need_order |= 1U << named;
}

static void select_shard(rule *r) {
    label_slices(r, VALUES, RULE_OUTPUT(r->call, 0));
}

static void sum_shard(rule *r) {
    label_slices(r, RULE_OUTPUT(r->call, 0), VALUES);
    r->preferred = ((const index_attributes *)r->call->attributes)->layout;
}

static void sum_localize(void *attributes, const shape *outputs) {
    index_attributes *a = attributes;
    a->size = outputs[0].sizes[a->dimension];
}

OP_DEFINE(index_select, sizeof(index_attributes), .shard = select_shard,
          .linear = {OP_INPUT(VALUES)}, .infer = select_infer, .kernel = select_kernel,
          .dense = OP_ALL, .backward = select_backward, .saves = {OP_INPUT(INDICES)},
          OP_SAMPLES({"4x3 int4:7", "a[b]", &(index_attributes){0}},
                     {"2x4x3 int4:5", "a[:, b]", &(index_attributes){.dimension = 1}},
                     {"2x4 int4:0", "a[:, b]", &(index_attributes){.dimension = 1}},
                     {"int9:4 int4:6", "a[b]", &(index_attributes){0}}));

OP_DEFINE(index_sum, sizeof(index_attributes), .shard = sum_shard, .localize = sum_localize,
          .linear = {OP_INPUT(VALUES)}, .infer = sum_infer, .kernel = sum_kernel, .dense = OP_ALL,
          .backward = sum_backward, .saves = {OP_INPUT(INDICES)},
          OP_SAMPLES({"2x7x3 int4:7", "a.new_zeros(2, 4, 3).index_add(1, b, a)",
                      &(index_attributes){.dimension = 1, .size = 4}}));

hp_tensor hp_index_select(hp_ctx *c, hp_tensor x, int64_t dimension, hp_tensor indices) {
    index_attributes a = {0};
    if (!reduction_read_dimension(c, "index_select", x, dimension, &a.dimension) ||
        !(hp_tensor_rank(c, indices) <= 1 || REJECT(c, "the indices must be a vector")))
        return op_abandon(c);
    return op_apply(c, &index_select_op, &a, HP_TENSORS(x, indices));
}

hp_tensor hp_embedding(hp_ctx *c, hp_tensor ids, hp_tensor table) {
    const tensor *indices = op_begin(c, "embedding", ids);
    const tensor *rows = tensor_of(c, table);
    if (indices && rows && (rows->shape.rank != 2 || indices->shape.rank == HP_MAX_RANK))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "cannot look %s up in %s; the table is [count, width]",
                      shape_describe(&indices->shape).text, shape_describe(&rows->shape).text);
    if (!indices || !rows || !ctx_ok(c))
        return op_abandon(c);
    shape result = indices->shape;
    result.sizes[result.rank++] = rows->shape.sizes[1];
    scope opened = scope_open(c);
    hp_tensor picked =
        op_apply(c, &index_select_op, &(index_attributes){0}, HP_TENSORS(table, ids));
    return scope_close_returning(c, opened, builtin_reshape(c, picked, &result));
}
