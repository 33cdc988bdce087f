/* The expand op: broadcasting as a view. */
#include "autograd/builtin/expand.h"

#include "autograd/sharding/rule.h"

static bool infer(hp_ctx *c, op_call *call) {
    const tensor *x = call->inputs[0];
    shape to = *(const shape *)call->attributes;
    int added = to.rank - x->shape.rank;
    for (int dimension = added; added >= 0 && dimension < to.rank; dimension++)
        if (to.sizes[dimension] == -1)
            to.sizes[dimension] = x->shape.sizes[dimension - added];
    bool fits = shape_covers(&to, &x->shape);
    for (int dimension = 0; dimension < to.rank; dimension++)
        fits = fits && to.sizes[dimension] >= 0;
    if (!fits || shape_checked_count(&to) < 0)
        return REJECT(c, "%s cannot be expanded to %s", shape_describe(&x->shape).text,
                      shape_describe(call->attributes).text);
    tensor *view = op_add_view(c, call);
    if (view)
        tensor_broadcast(view, &to);
    return view != NULL;
}

static void backward(hp_ctx *c, op_gradients *g) {
    (void)c;
    g->results[0] = g->grads[0];
}

OP_DEFINE(expand, sizeof(shape), .shard = rule_elementwise, .localize = op_localize_shape,
          .linear = {OP_INPUT(0)}, .infer = infer, .backward = backward,
          OP_SAMPLES({"3x1", "a.expand(2, -1, 4)", &(shape){.rank = 3, .sizes = {2, -1, 4}}},
                     {"()", "a.expand(3)", &(shape){.rank = 1, .sizes = {3}}},
                     {"1x2", "a.expand(0, 2)", &(shape){.rank = 2, .sizes = {0, 2}}}));

hp_tensor builtin_expand(hp_ctx *c, hp_tensor x, const shape *to) {
    return op_apply(c, &expand_op, to, HP_TENSORS(x));
}

hp_tensor hp_expand(hp_ctx *c, hp_tensor x, const int64_t *sizes, int64_t rank) {
    shape to;
    if (!op_begin(c, "expand", x) || !shape_read(c, sizes, rank, -1, &to))
        return op_abandon(c);
    return builtin_expand(c, x, &to);
}
