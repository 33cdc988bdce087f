/* cumsum: cumulative sums. The backward is the same sum from the other end. */
#include "autograd/builtin/reduction.h"
#include "autograd/sharding/rule.h"
#include "kernels/math/reduction.h"

typedef struct cumsum_attributes {
    int dimension;
    bool reversed;
} cumsum_attributes;

static bool infer(hp_ctx *c, op_call *call) {
    const tensor *x = call->inputs[0];
    if (x->dtype == HP_COMPLEX64)
        return REJECT(c, "is not defined for complex64");
    return op_add_output(c, call, dtype_is_differentiable(x->dtype) ? x->dtype : HP_INT64,
                         &x->shape);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const cumsum_attributes *a = call->attributes;
    const tensor *out = call->outputs[0];
    tensor *sums = tensor_clone(c, call->inputs[0], dtype_widened(out->dtype));
    if (!sums)
        return false;
    const shape *all = &sums->shape;
    dim_extents extents = {.outer = shape_count_between(all, 0, a->dimension),
                           .length = all->sizes[a->dimension],
                           .inner = shape_count_between(all, a->dimension + 1, all->rank)};
    kernel_cumsum(sums->dtype, tensor_host_data(c, sums), extents, a->reversed);
    tensor_copy(c, out, sums);
    object_release(c, sums);
    return true;
}

extern const op cumsum_op;

static void backward(hp_ctx *c, op_gradients *g) {
    const cumsum_attributes *a = g->attributes;
    g->results[0] = op_apply(
        c, &cumsum_op, &(cumsum_attributes){.dimension = a->dimension, .reversed = !a->reversed},
        g->grads, 1);
}

static void shard(rule *r) {
    rule_label_all_but(r, 1U << ((const cumsum_attributes *)r->call->attributes)->dimension, 0);
}

OP_DEFINE(cumsum, sizeof(cumsum_attributes), .shard = shard, .linear = {OP_INPUT(0)},
          .infer = infer, .kernel = kernel, .backward = backward,
          OP_SAMPLES({"2x4x3", "a.cumsum(1)", &(cumsum_attributes){.dimension = 1}},
                     {"bool:7", "a.cumsum(0)", &(cumsum_attributes){0}},
                     {"2x0", "a.cumsum(1)", &(cumsum_attributes){.dimension = 1}}));

hp_tensor hp_cumsum(hp_ctx *c, hp_tensor x, int64_t dimension) {
    cumsum_attributes a = {0};
    return reduction_read_dimension(c, "cumsum", x, dimension, &a.dimension)
               ? op_apply(c, &cumsum_op, &a, &x, 1)
               : op_abandon(c);
}
