/* The public calls about a tensor's gradient (requires_grad, grad, retain_grad, tensor hooks,
 * detach), and the switches for no_grad and anomaly mode. */
#include "autograd/builtin/redistribute.h"
#include "autograd/engine/engine.h"
#include "hp/autograd.h"
#include "hp/dtensor.h"
#include "tensor/compact.h"

bool hp_tensor_requires_grad(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found && found->requires_grad;
}

hp_status hp_tensor_set_requires_grad(hp_ctx *c, hp_tensor t, bool required) {
    tensor *found = tensor_of(c, t);
    if (!found || found->requires_grad == required)
        return hp_check(c);
    if (!node_is_leaf(found)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "requires_grad can be changed only on a leaf, and this is the result of %s; "
                      "use hp_detach",
                      found->node->name);
    } else if (!dtype_is_differentiable(found->dtype)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "only a floating or complex tensor can require a gradient, not %s",
                      tensor_summary(found).text);
    } else if (compact_refuse(c, found, "train")) {
        found->requires_grad = required;
        found->is_number = false;
    }
    return c->status;
}

bool hp_tensor_is_leaf(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found && node_is_leaf(found);
}

bool hp_tensor_retains_grad(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found && !node_is_leaf(found) && found->weak_reference;
}

hp_tensor hp_tensor_grad(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    if (!found)
        return POISON;
    if (!found->grad && !node_is_leaf(found) && !found->weak_reference)
        ctx_warn(c,
                 "this result of %s is not a leaf, so backward gives it no gradient; call "
                 "hp_tensor_retain_grad on it first",
                 found->node->name);
    return tensor_new_handle(c, found->grad);
}

static void set_grad(hp_ctx *c, tensor *found, tensor *given) {
    if (found && given &&
        (given->dtype != found->dtype || !shape_equal(&given->shape, &found->shape)))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the gradient of %s cannot be %s",
                      tensor_summary(found).text, tensor_summary(given).text);
    if (found && given && tensor_device(given) != tensor_device(found) && !tensor_is_meta(given) &&
        !tensor_is_meta(found))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the gradient of a tensor on %s cannot be on %s",
                      tensor_device(found)->name, tensor_device(given)->name);
    if (found && given && given->storage == found->storage)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a tensor cannot share memory with its own gradient");
    if (found && given && !tensor_is_meta(found) && !c->mode.is_dry_run &&
        !c->tensor->is_off_stage && !ctx_is_recomputing(c))
        tensor_check_has_data(c, given);
    if (!found || !ctx_ok(c))
        return;
    /* An alias has no gradient of its own, so tensors cannot come to hold each other. */
    tensor *kept = given ? tensor_alias(c, given) : NULL;
    if (kept && given->requires_grad)
        node_give_history(kept, node_edge_to(c, given));
    object_release(c, found->grad);
    found->grad = kept;
}

/* For a DTensor, a plain gradient is this worker's part. */
static hp_tensor in_gradient_layout(hp_ctx *c, const tensor *grad_owner, hp_tensor grad) {
    const hp_layout *wanted = layout_of_gradient(c, grad_owner->layout);
    const hp_layout *given = hp_tensor_layout(c, grad);
    if (given && !wanted)
        hp_fail(c, HP_ERROR_ARGUMENT, "the gradient of a plain tensor cannot be a DTensor");
    if (!wanted)
        return grad;
    const tensor *part = tensor_of(c, grad);
    shape expected = layout_local_shape(wanted, &grad_owner->shape);
    if (part && !given && !shape_equal(&part->shape, &expected))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a plain gradient for %s is this worker's part, and so %s, not %s",
                      tensor_summary(grad_owner).text, shape_describe(&expected).text,
                      shape_describe(&part->shape).text);
    return given ? hp_dtensor_redistribute(c, grad, wanted)
                 : builtin_from_local(c, grad, wanted, &grad_owner->shape);
}

hp_status hp_tensor_set_grad(hp_ctx *c, hp_tensor t, hp_tensor grad) {
    tensor *found = tensor_of(c, t);
    if (!found)
        return hp_check(c);
    scope opened = scope_open(c);
    set_grad(c, found, grad ? tensor_of(c, in_gradient_layout(c, found, grad)) : NULL);
    scope_close(c, opened);
    return hp_check(c);
}

/* The node's output that `t` is, which must require a gradient. NULL after an error. */
static node_output *output_state_of(hp_ctx *c, hp_tensor t, const char *purpose) {
    tensor *found = tensor_of(c, t);
    if (found && !found->requires_grad)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a tensor that does not require a gradient cannot %s",
                      purpose);
    edge origin = found && ctx_ok(c) ? node_edge_to(c, found) : (edge){0};
    return origin.source ? &origin.source->outputs[origin.output] : NULL;
}

hp_status hp_tensor_retain_grad(hp_ctx *c, hp_tensor t) {
    node_output *output_state = output_state_of(c, t, "retain one");
    if (output_state)
        node_retain_grad(output_state, tensor_of(c, t));
    return hp_check(c);
}

hp_status hp_tensor_add_hook(hp_ctx *c, hp_tensor t, const hp_callback *hook, int64_t *id) {
    node_output *output_state = output_state_of(c, t, "have a hook");
    if (!output_state || !c->tensor->is_off_stage)
        return hooks_add(c, output_state ? &output_state->hooks : NULL, hook, id);
    closure *ignored = NULL; /* the pipeline stage that computes the tensor adds the hook */
    hooks_add(c, &ignored, hook, id);
    object_release(c, ignored);
    return hp_check(c);
}

hp_status hp_tensor_remove_hook(hp_ctx *c, hp_tensor t, int64_t id) {
    const tensor *found = tensor_of(c, t);
    if (found && !c->tensor->is_off_stage &&
        !(found->node && hooks_remove(c, &found->node->outputs[found->output].hooks, id)))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the tensor has no hook number %lld", (long long)id);
    return hp_check(c);
}

hp_tensor hp_detach(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? scope_adopt(c, tensor_alias(c, found)) : POISON;
}

static bool switch_mode(bool *mode, bool enabled) {
    bool before = *mode;
    *mode = enabled;
    return before;
}

bool hp_ctx_set_grad_enabled(hp_ctx *c, bool enabled) {
    return c && switch_mode(&c->mode.grad_enabled, enabled);
}

bool hp_ctx_set_detect_anomaly(hp_ctx *c, bool enabled) {
    return c && switch_mode(&c->mode.detects_anomalies, enabled);
}
