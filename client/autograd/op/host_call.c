/* Brings the inputs of an op on a GPU to the host, and its outputs back. */
#include "autograd/op/host_call.h"

#include "tensor/transfer.h"

/* More than the tokens of a micro-batch, and few enough not to hold up the host. */
enum { MOST_INDICES = 1 << 18 };

static bool holds_indices(const tensor *t) {
    return !dtype_is_differentiable(t->dtype) && tensor_count(t) <= MOST_INDICES;
}

bool host_call_is_index_arithmetic(const op_call *call) {
    for (int i = 0; i < call->output_count; i++)
        if (!holds_indices(call->outputs[i]))
            return false;
    for (int i = 0; i < call->input_count; i++) {
        const tensor *input = call->inputs[i];
        if (input && !tensor_is_host_scalar(input) &&
            !(holds_indices(input) && tensor_has_host_values(input)))
            return false;
    }
    return true;
}

static tensor *input_on_host(hp_ctx *c, tensor *input) {
    storage *mirror = storage_mirror(input->storage);
    return mirror ? tensor_alias_in(c, input, object_retain(mirror))
                  : tensor_to(c, input, &cpu_device);
}

bool host_call_begin(hp_ctx *c, op_call *twin, const op_call *call) {
    *twin = *call;
    twin->out = NULL;
    for (int i = 0; i < call->input_count; i++)
        twin->inputs[i] = call->inputs[i] ? input_on_host(c, call->inputs[i]) : NULL;
    for (int i = 0; i < call->output_count; i++)
        twin->outputs[i] = tensor_alias(c, call->outputs[i]);
    return ctx_ok(c);
}

/* The copy stands in for the kernel's result, which integers keep as their mirror. */
static storage *upload_result(hp_ctx *c, const tensor *result, const device *where) {
    storage *copy = storage_copy_to(c, result->storage, where);
    if (!copy)
        return NULL;
    copy->serial = result->storage->serial;
    copy->origin = result->storage->origin;
    if (!dtype_is_differentiable(result->dtype))
        storage_set_mirror(c, copy, result->storage);
    return copy;
}

bool host_call_end(hp_ctx *c, op_call *twin, const op_call *call, const device *where) {
    for (int i = 0; i < call->output_count && ctx_ok(c); i++) {
        bool is_joined = i > 0 && call->op->joins_outputs;
        call->outputs[i]->storage = is_joined ? object_retain(call->outputs[0]->storage)
                                              : upload_result(c, twin->outputs[i], where);
    }
    for (int i = 0; i < twin->input_count; i++)
        object_release(c, twin->inputs[i]);
    for (int i = 0; i < twin->output_count; i++)
        object_release(c, twin->outputs[i]);
    return ctx_ok(c);
}
