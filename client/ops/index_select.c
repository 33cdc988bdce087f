/* Picks slices by index, and adds them back: each is the other's backward. */
#include <string.h>

#include "autograd/basic.h"
#include "autograd/fold.h"
#include "autograd/rule.h"
#include "common/reduce.h"
#include "ops/indices.h"

enum { VALUES, INDICES };

typedef struct index_attributes {
    int dimension;
    int64_t size; /* for index_sum, of the result along that dimension */
} index_attributes;

/* Moves between whole [outer, size, inner] and picked [outer, count, inner]. */
typedef struct slices {
    char *whole;
    char *picked;
    const int64_t *indices;
    int64_t size;
    int64_t count;
    int64_t inner;
    hp_dtype dtype;
} slices;

static bool infer_with_size(hp_ctx *c, op_call *call, int64_t size) {
    shape result = call->inputs[VALUES]->shape;
    result.sizes[((const index_attributes *)call->attributes)->dimension] = size;
    return indices_check_dtype(c, call->inputs[INDICES], "index") &&
           op_add_output(c, call, call->inputs[VALUES]->dtype, &result);
}

static bool describe_slices(hp_ctx *c, const op_call *call, const tensor *whole,
                            const tensor *picked, slices *out) {
    int along = ((const index_attributes *)call->attributes)->dimension;
    const tensor *indices = call->inputs[INDICES];
    *out = (slices){
        tensor_data(whole),    tensor_data(picked),
        tensor_data(indices),  whole->shape.sizes[along],
        tensor_count(indices), shape_count_between(&whole->shape, along + 1, whole->shape.rank),
        whole->dtype};
    return indices_check_range(c, indices, out->size, NULL, "index");
}

static size_t slice_bytes(const slices *s) {
    return (size_t)s->inner * dtype_size(s->dtype);
}

static char *slice_in_whole(const slices *s, int64_t pick) {
    return s->whole +
           (size_t)(pick / s->count * s->size + s->indices[pick % s->count]) * slice_bytes(s);
}

static bool select_infer(hp_ctx *c, op_call *call) {
    return infer_with_size(c, call, tensor_count(call->inputs[INDICES]));
}

static void select_slices(const void *arguments, piece part) {
    const slices *s = arguments;
    for (int64_t pick = part.begin; pick < part.end; pick++)
        memcpy(s->picked + (size_t)pick * slice_bytes(s), slice_in_whole(s, pick), slice_bytes(s));
}

static bool select_kernel(hp_ctx *c, const op_call *call) {
    slices s;
    if (!describe_slices(c, call, call->inputs[VALUES], call->outputs[0], &s))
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
    if (!describe_slices(c, call, call->outputs[0], call->inputs[VALUES], &s))
        return false;
    memset(s.whole, 0, tensor_bytes(call->outputs[0]));
    hp_dtype part = s.dtype == HP_COMPLEX64 ? HP_FLOAT32 : s.dtype;
    int64_t picks = s.inner > 0 ? tensor_count(call->inputs[VALUES]) / s.inner : 0;
    for (int64_t pick = 0; pick < picks; pick++)
        reduce_add(part, slice_in_whole(&s, pick), s.picked + (size_t)pick * slice_bytes(&s),
                   slice_bytes(&s) / dtype_size(part));
    return true;
}

extern const op index_select_op, index_sum_op;

static void select_backward(hp_ctx *c, op_gradients *g) {
    int along = ((const index_attributes *)g->attributes)->dimension;
    index_attributes back = {along, g->input_specs[VALUES].shape.sizes[along]};
    g->results[VALUES] =
        op_apply(c, &index_sum_op, &back, HP_TENSORS(g->grads[0], g->inputs[INDICES]));
}

static void sum_backward(hp_ctx *c, op_gradients *g) {
    g->results[VALUES] =
        op_apply(c, &index_select_op, g->attributes, HP_TENSORS(g->grads[0], g->inputs[INDICES]));
}

/* The operand `picked` has a slice for each index. */
static void label_slices(rule *r, int picked) {
    int along = ((const index_attributes *)r->call->attributes)->dimension;
    rule_label_all_but(r, 1U << along, OP_INPUT(INDICES));
    rule_label_reshaped(r, (dimension_range){INDICES, 0, r->call->inputs[INDICES]->shape.rank},
                        (dimension_range){picked, along, along + 1});
}

static void select_shard(rule *r) {
    label_slices(r, RULE_OUTPUT(r->call, 0));
}

static void sum_shard(rule *r) {
    label_slices(r, VALUES);
}

OP_DEFINE(index_select, sizeof(index_attributes), .shard = select_shard,
          .linear = {OP_INPUT(VALUES)}, .infer = select_infer, .kernel = select_kernel,
          .dense = OP_ALL, .backward = select_backward, .saves = {OP_INPUT(INDICES)},
          OP_SAMPLES({"4x3 int4:7", "a[b]", &(index_attributes){0}},
                     {"2x4x3 int4:5", "a[:, b]", &(index_attributes){1}},
                     {"2x4 int4:0", "a[:, b]", &(index_attributes){1}},
                     {"int9:4 int4:6", "a[b]", &(index_attributes){0}}));

OP_DEFINE(index_sum, sizeof(index_attributes), .shard = sum_shard, .linear = {OP_INPUT(VALUES)},
          .infer = sum_infer, .kernel = sum_kernel, .dense = OP_ALL, .backward = sum_backward,
          .saves = {OP_INPUT(INDICES)},
          OP_SAMPLES({"2x7x3 int4:7", "a.new_zeros(2, 4, 3).index_add(1, b, a)",
                      &(index_attributes){1, 4}}));

hp_tensor hp_index_select(hp_ctx *c, hp_tensor x, int64_t dimension, hp_tensor indices) {
    index_attributes a = {0};
    if (!fold_read_dimension(c, "index_select", x, dimension, &a.dimension) ||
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
    return scope_close_returning(c, opened, basic_reshape(c, picked, &result));
}
