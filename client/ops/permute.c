/* permute and transpose: views that reorder dimensions. */
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"

typedef struct permutation {
    int sources[HP_MAX_RANK]; /* for each dimension of the result, the input's */
} permutation;

static bool infer(hp_ctx *c, op_call *call) {
    const permutation *order = call->attributes;
    const tensor *x = call->inputs[0];
    tensor *view = op_add_view(c, call);
    for (int dimension = 0; view && dimension < x->shape.rank; dimension++) {
        view->shape.sizes[dimension] = x->shape.sizes[order->sources[dimension]];
        view->strides[dimension] = x->strides[order->sources[dimension]];
    }
    return view != NULL;
}

static void backward(hp_ctx *c, op_gradients *g) {
    const permutation *order = g->attributes;
    int rank = g->input_specs[0].shape.rank;
    int64_t inverse[HP_MAX_RANK];
    for (int dimension = 0; dimension < rank; dimension++)
        inverse[order->sources[dimension]] = dimension;
    g->results[0] = hp_permute(c, g->grads[0], inverse, rank);
}

static void shard(rule *r) {
    const permutation *order = r->call->attributes;
    for (int dimension = 0; dimension < r->call->inputs[0]->shape.rank; dimension++) {
        int label = rule_add_label(r);
        rule_bind(r, label, 0, order->sources[dimension]);
        rule_bind(r, label, RULE_OUTPUT(r->call, 0), dimension);
    }
}

OP_DEFINE(permute, sizeof(permutation), .shard = shard, .linear = {OP_INPUT(0)}, .infer = infer,
          .backward = backward,
          OP_SAMPLES({"2x3x4", "a.permute(2, 0, 1)", &(permutation){{2, 0, 1}}},
                     {"0x2", "a.T", &(permutation){{1, 0}}}));

hp_tensor hp_permute(hp_ctx *c, hp_tensor x, const int64_t *order, int64_t rank) {
    const tensor *found = op_begin(c, "permute", x);
    if (found && rank != found->shape.rank)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the order has %lld dimensions, but the tensor is %s",
                      (long long)rank, shape_describe(&found->shape).text);
    dimension_set all;
    if (!ctx_ok(c) || !shape_dimensions(c, (int)rank, order, rank, &all))
        return op_abandon(c);
    permutation checked = {{0}};
    for (int dimension = 0; dimension < rank; dimension++)
        shape_dimension(c, (int)rank, order[dimension], &checked.sources[dimension]);
    return op_apply(c, &permute_op, &checked, HP_TENSORS(x));
}

hp_tensor hp_transpose(hp_ctx *c, hp_tensor x, int64_t first, int64_t second) {
    const tensor *found = op_begin(c, "transpose", x);
    int a;
    int b;
    if (!found || !shape_dimension(c, found->shape.rank, first, &a) ||
        !shape_dimension(c, found->shape.rank, second, &b))
        return op_abandon(c);
    permutation swap;
    for (int dimension = 0; dimension < HP_MAX_RANK; dimension++)
        swap.sources[dimension] = dimension;
    swap.sources[a] = b;
    swap.sources[b] = a;
    return op_apply(c, &permute_op, &swap, HP_TENSORS(x));
}
