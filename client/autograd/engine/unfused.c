/* The backward of a fused op under create_graph: its unfused form is run again and differentiated.
 */
#include "autograd/builtin/builtin.h"
#include "autograd/engine/engine.h"
#include "hp/autograd.h"

void engine_differentiate_unfused(hp_ctx *c, const op *which, op_gradients *g) {
    hp_tensor inputs[OP_MAX_SAVING];
    hp_tensor varied[OP_MAX_SAVING];
    hp_backward_options options = {sizeof options, .create_graph = true, .inputs = varied};
    for (int i = 0; i < g->input_count; i++) {
        inputs[i] = g->inputs[i];
        if (inputs[i] && dtype_kind_of(g->input_specs[i].dtype) == KIND_FLOATING)
            inputs[i] = hp_cast(c, inputs[i], dtype_widened(g->input_specs[i].dtype));
        if (!g->needed[i])
            continue;
        /* A view of its own keeps an input's gradient apart, should two be one tensor. */
        inputs[i] = builtin_reshape(c, inputs[i], &g->input_specs[i].shape);
        varied[options.input_count++] = inputs[i];
    }
    hp_tensor output = ctx_ok(c) ? which->unfused(c, g->attributes, inputs) : POISON;
    hp_tensor found[OP_MAX_SAVING];
    options.gradients = g->grads;
    hp_gradients(c, &output, 1, &options, found);
    for (int i = 0, next = 0; i < g->input_count; i++)
        if (g->needed[i])
            g->results[i] = found[next++];
}
