/* The add op, and the addition in place with which the engine accumulates gradients. */
#include "autograd/builtin/add.h"

#include "autograd/builtin/elementwise.h"

static void backward(hp_ctx *c, op_gradients *g) {
    (void)c;
    g->results[0] = g->grads[0];
    g->results[1] = g->grads[0];
}

OP_DEFINE(add, ELEMENTWISE(.loops = &add_loops), .backward = backward,
          .linear = {OP_INPUT(0) | OP_INPUT(1)},
          OP_SAMPLES({"2x3 2x3", "a + b"}, {"2x1x3 4x1", "a + b"}, {"() 5", "a + b"},
                     {"0x3 3", "a + b"}, {"int9:4 int9:2x4", "a + b"}, {"3 int9:3", "a + b"},
                     {"complex:3 complex:2x3", "a + b"}));

OP_EXPORT_BINARY(add)

void builtin_add_in_place(hp_ctx *c, tensor *sum, tensor *term) {
    hp_dtype dtype = dtype_widened(sum->dtype);
    tensor_map(c, &add_loops, dtype, sum, (tensor *[]){sum, term}, 2);
    storage_note_change(sum->storage);
}
