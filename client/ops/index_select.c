/* index_select and the embedding lookup, and their backward index_sum, which is an index_add into
 * zeros. */
#include "autograd/builtin/reduction.h"
#include "autograd/builtin/reshape.h"
#include "autograd/sharding/rule.h"
#include "device/gpu.h"
#include "kernels/math/indexing.h"
#include "ops/indices.h"
#include "tensor/compact.h"
#include "tensor/transfer.h"

enum { VALUES, INDICES };

typedef struct index_attributes {
    int dimension;
    /* For index_sum: */
    int64_t size;            /* of the result along that dimension */
    const hp_layout *layout; /* that the result is wanted in, or NULL */
} index_attributes;

static int dimension_of(const op_call *call) {
    return ((const index_attributes *)call->attributes)->dimension;
}

static bool infer_with_size(hp_ctx *c, op_call *call, int64_t size) {
    shape result = call->inputs[VALUES]->shape;
    result.sizes[dimension_of(call)] = size;
    return indices_check_dtype(c, call->inputs[INDICES], "index") &&
           op_add_output(c, call, call->inputs[VALUES]->dtype, &result);
}

/* Describes the operands to the kernels, and checks the range of the indices. `held` is what this
 * worker has of the indexed dimension of `whole`. */
static bool describe(hp_ctx *c, const op_call *call, const tensor *whole, stripe held,
                     const tensor *picked, index_select_arguments *out) {
    const tensor *indices = call->inputs[INDICES];
    int along = dimension_of(call);
    *out = (index_select_arguments){
        .dtype = whole->dtype,
        .whole = tensor_data(whole),
        .picked = tensor_data(picked),
        .indices = tensor_data(indices),
        .host_indices = tensor_host_values(c, indices),
        .first = held.start,
        .outer = shape_count_between(&whole->shape, 0, along),
        .size = held.count,
        .count = tensor_count(indices),
        .inner = shape_count_between(&whole->shape, along + 1, whole->shape.rank),
        .format = compact_format(whole),
    };
    return indices_check_range(c, indices, held.block_length, NULL, "index");
}

static bool select_infer(hp_ctx *c, op_call *call) {
    return infer_with_size(c, call, tensor_count(call->inputs[INDICES]));
}

/* Of a compact matrix the kernel can pick only rows. */
static bool select_kernel(hp_ctx *c, const op_call *call) {
    stripe held = op_stripe_of_input(call, VALUES, dimension_of(call));
    tensor *values = dimension_of(call) == 0
                         ? object_retain(call->inputs[VALUES])
                         : tensor_dense(c, call->inputs[VALUES], call->inputs[VALUES]->dtype);
    index_select_arguments arguments;
    if (values && describe(c, call, values, held, call->outputs[0], &arguments))
        kernel_index_select(c, &arguments);
    object_release(c, values);
    return ctx_ok(c);
}

static bool sum_infer(hp_ctx *c, op_call *call) {
    return infer_with_size(c, call, ((const index_attributes *)call->attributes)->size);
}

/* Only gradients are summed, so the dtype is floating or complex. */
static bool sum_kernel(hp_ctx *c, const op_call *call) {
    int64_t size = call->outputs[0]->shape.sizes[dimension_of(call)];
    stripe held = call->place ? call->place->stripes[dimension_of(call)]
                              : (stripe){.blocks = 1, .block_length = size, .count = size};
    index_select_arguments arguments;
    return describe(c, call, call->outputs[0], held, call->inputs[VALUES], &arguments) &&
           kernel_index_add(c, &arguments);
}

/* Adds an embedding's sparse gradient to one that its table has already, as when it is tied to the
 * model's head, without making a second table of mostly zeros. It is false, and does nothing,
 * unless the operands are plain float32 on one device. */
static bool add_to_table_grad(hp_ctx *c, tensor *table, hp_tensor rows, hp_tensor indices) {
    tensor *given = tensor_of(c, rows);
    tensor *picks = tensor_of(c, indices);
    if (!given || !picks || given->layout || picks->layout || table->dtype != HP_FLOAT32 ||
        given->dtype != HP_FLOAT32 || tensor_device(given) != tensor_device(table))
        return false;
    if (tensor_device(table) == &meta_device || tensor_count(table) == 0)
        return true;
    given = tensor_dense(c, given, HP_FLOAT32);
    picks = tensor_dense(c, picks, HP_INT64);
    if (given && picks && indices_check_range(c, picks, table->shape.sizes[0], NULL, "index")) {
        embedding_grad_arguments arguments = {
            .table = tensor_data(table),
            .rows = tensor_data(given),
            .host_indices = tensor_host_values(c, picks),
            .table_rows = table->shape.sizes[0],
            .count = tensor_count(picks),
            .width = shape_count_between(&table->shape, 1, table->shape.rank),
        };
        gpu *before = gpu_make_current(c, tensor_device(table)->gpu);
        kernel_embedding_grad_add(c, &arguments);
        gpu_make_current(c, before);
    }
    storage_note_change(table->storage);
    object_release(c, given);
    object_release(c, picks);
    return true;
}

extern const op index_select_op, index_sum_op;

static void select_backward(hp_ctx *c, op_gradients *g) {
    int along = ((const index_attributes *)g->attributes)->dimension;
    if (along == 0 && g->accumulated[VALUES] &&
        add_to_table_grad(c, g->accumulated[VALUES], g->grads[0], g->inputs[INDICES]))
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

/* The sharding rule of both ops. The operand `picked` has a slice for each index, and `whole` has
 * the slices that the indices name. */
static void label_slices(rule *r, int whole, int picked) {
    int along = dimension_of(r->call);
    rule_label_all_but(r, 1U << along, OP_INPUT(INDICES));
    rule_label_reshaped(r,
                        (dimension_range){.operand = INDICES,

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
          .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL, .compact = OP_INPUT(VALUES),
          .backward = select_backward, .saves = {OP_INPUT(INDICES)},
          OP_SAMPLES({"4x3 int4:7", "a[b]", &(index_attributes){0}},
                     {"2x4x3 int4:5", "a[:, b]", &(index_attributes){.dimension = 1}},
                     {"2x4 int4:0", "a[:, b]", &(index_attributes){.dimension = 1}},
                     {"int9:4 int4:6", "a[b]", &(index_attributes){0}}));

OP_DEFINE(index_sum, sizeof(index_attributes), .shard = sum_shard, .localize = sum_localize,
          .linear = {OP_INPUT(VALUES)}, .infer = sum_infer, .kernel = sum_kernel,
          .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL, .backward = sum_backward,
          .saves = {OP_INPUT(INDICES)},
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
