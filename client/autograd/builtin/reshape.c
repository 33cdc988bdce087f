/* The reshape op: a view if the strides allow one, and otherwise a copy. */
#include "autograd/builtin/reshape.h"

#include "autograd/sharding/rule.h"

/* Fills in a size of -1. False if the shape cannot hold `count` elements. */
static bool complete_shape(shape *to, int64_t count) {
    int open = -1;
    for (int dimension = 0; dimension < to->rank; dimension++) {
        if (to->sizes[dimension] != -1)
            continue;
        if (open >= 0)
            return false;
        open = dimension;
        to->sizes[open] = 1;
    }
    int64_t known = shape_checked_count(to);
    if (open < 0)
        return known == count;
    if (known <= 0 || count % known != 0)
        return false;
    to->sizes[open] = count / known;
    return true;
}

/* Finds the strides of a view, or returns false. It makes the new dimensions, from the last, out of
 * runs of old ones that step evenly. */
static bool find_strides(const tensor *x, const shape *to, int64_t *strides) {
    int old = x->shape.rank;
    int64_t run = 1; /* what is left of the current run */
    int64_t stride = 1;
    for (int dimension = to->rank; dimension-- > 0;) {
        int64_t size = to->sizes[dimension];
        while (run % size != 0) {
            int64_t old_size = x->shape.sizes[--old];
            if (run == 1)
                stride = x->strides[old];
            else if (old_size > 1 && x->strides[old] != stride * run)
                return false;
            run *= old_size;
        }
        strides[dimension] = stride;
        stride *= size;
        run /= size;
    }
    return true;
}

static bool infer(hp_ctx *c, op_call *call) {
    const tensor *x = call->inputs[0];
    shape to = *(const shape *)call->attributes;
    if (!complete_shape(&to, tensor_count(x)))
        return REJECT(c, "%s cannot take the shape %s", shape_describe(&x->shape).text,
                      shape_describe(call->attributes).text);
    int64_t strides[HP_MAX_RANK] = {0};
    if (tensor_count(x) == 0 || !find_strides(x, &to, strides))
        return op_add_output(c, call, x->dtype, &to);
    tensor *view = op_add_view(c, call);
    if (!view)
        return false;
    view->shape = to;
    for (int dimension = 0; dimension < to.rank; dimension++)
        view->strides[dimension] = strides[dimension];
    return true;
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *x = call->inputs[0];
    tensor in_old_shape = *call->outputs[0];
    in_old_shape.shape = x->shape;
    tensor_make_row_major(&in_old_shape);
    tensor_copy(c, &in_old_shape, x);
    return true;
}

static void backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = builtin_reshape(c, g->grads[0], &g->input_specs[0].shape);
}

static void shard(rule *r) {
    rule_label_reshaped(
        r, (dimension_range){.operand = 0, .first = 0, .end = r->call->inputs[0]->shape.rank},
        (dimension_range){.operand = 1, .first = 0, .end = r->call->outputs[0]->shape.rank});
}

OP_DEFINE(reshape, sizeof(shape), .shard = shard, .localize = op_localize_shape,
          .linear = {OP_INPUT(0)}, .infer = infer, .kernel = kernel,
          .runs_on_gpu = op_gpu_has_dtypes, .backward = backward,
          OP_SAMPLES({"2x3x4", "a.reshape(6, -1)", &(shape){.rank = 2, .sizes = {6, -1}}},
                     {"4x6", "a.reshape(2, 2, 1, 3, 2)",
                      &(shape){.rank = 5, .sizes = {2, 2, 1, 3, 2}}},
                     {"2x3", "a.reshape(3, 2)", &(shape){.rank = 2, .sizes = {3, 2}}},
                     {"1x1", "a.reshape(())", &(shape){0}},
                     {"0x3", "a.reshape(3, 0)", &(shape){.rank = 2, .sizes = {3, 0}}}));

hp_tensor builtin_reshape(hp_ctx *c, hp_tensor x, const shape *to) {
    return op_apply(c, &reshape_op, to, HP_TENSORS(x));
}

hp_tensor hp_reshape(hp_ctx *c, hp_tensor x, const int64_t *sizes, int64_t rank) {
    shape to;
    if (!op_begin(c, "reshape", x) || !shape_read(c, sizes, rank, -1, &to))
        return op_abandon(c);
    return builtin_reshape(c, x, &to);
}
