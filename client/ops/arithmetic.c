/* Arithmetic. Addition is beside the engine, which needs it. */
#include "autograd/elementwise.h"

DEFINE_RING_LOOPS(mul, 2, x *y)

static void mul_backward(hp_ctx *c, op_gradients *g) {
    if (g->needed[0])
        g->results[0] = hp_mul(c, g->grads[0], g->inputs[1]);
    if (g->needed[1])
        g->results[1] = hp_mul(c, g->grads[0], g->inputs[0]);
}

OP_DEFINE(mul, ELEMENTWISE(RING_LOOPS(mul)), .backward = mul_backward,
          .saves = {OP_INPUT(1), OP_INPUT(0)},
          OP_SAMPLES({"2x3 2x3", "a * b"}, {"2x1x3 4x1", "a * b"}, {"0x3 ()", "a * b"},
                     {"int9:4 int9:2x4", "a * b"}));

hp_tensor hp_mul(hp_ctx *c, hp_tensor a, hp_tensor b) {
    return op_apply(c, &mul_op, NULL, TENSORS(a, b));
}
