/* The to op: a copy on another device, whose gradient is copied back. */
#include "autograd/builtin/to.h"

#include "autograd/sharding/rule.h"
#include "hp/device.h"

static bool infer(hp_ctx *c, op_call *call) {
    return op_add_output(c, call, call->inputs[0]->dtype, &call->inputs[0]->shape);
}

static const device *destination(const op_call *call) {
    return *(const device *const *)call->attributes;
}

static bool kernel(hp_ctx *c, const op_call *call) {
    tensor_copy_mirrored(c, call->outputs[0], call->inputs[0]);
    return true;
}

static void backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = builtin_to(c, g->grads[0], g->input_specs[0].device);
}

/* Workers may have different devices, and one that is there already skips the op. So it must never
 * communicate, not even to reduce a partial layout. */
static void keep_layout(rule *r) {
    r->forced = r->call->inputs[0]->layout;
}

OP_DEFINE_UNLISTED(to, sizeof(device *), .shard = keep_layout, .infer = infer,
                   .destination = destination, .kernel = kernel, .backward = backward);

hp_tensor builtin_to(hp_ctx *c, hp_tensor x, const device *where) {
    tensor *found = tensor_of(c, x);
    if (!found)
        return POISON;
    if (tensor_device(found) == where || tensor_is_meta(found))
        return tensor_new_handle(c, found);
    return op_apply(c, &to_op, &where, &x, 1);
}

hp_tensor hp_to(hp_ctx *c, hp_tensor x, const char *device_given) {
    const device *where;
    return tensor_parse_device(c, device_given, &where) ? builtin_to(c, x, where) : POISON;
}
