/* The public calls about a tensor's gradient. */
#include "autograd/engine.h"
#include "hp/autograd.h"

static bool is_leaf(const tensor *t) {
    return !t->node || !t->node->op;
}

bool hp_requires_grad(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found && found->requires_grad;
}

hp_status hp_set_requires_grad(hp_ctx *c, hp_tensor t, bool required) {
    tensor *found = tensor_of(c, t);
    if (!found || found->requires_grad == required)
        return hp_check(c);
    if (!is_leaf(found))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "requires_grad can be changed only on a leaf, and this is the result of %s",
                      found->node->op->name);
    else if (!dtype_is_differentiable(found->dtype))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "only a floating or complex tensor can require a gradient, not %s",
                      tensor_summary(found).text);
    else
        found->requires_grad = required;
    return c->status;
}

hp_tensor hp_grad(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? tensor_lend(c, found->grad) : POISON;
}

bool hp_set_grad_enabled(hp_ctx *c, bool enabled) {
    if (!c)
        return false;
    bool before = c->mode.grad_enabled;
    c->mode.grad_enabled = enabled;
    return before;
}

hp_status hp_backward(hp_ctx *c, hp_tensor loss) {
    tensor *root = tensor_of(c, loss);
    if (!root)
        return hp_check(c);
    if (!root->requires_grad)
        return hp_fail(c, HP_ERROR_ARGUMENT, "backward: the loss does not require a gradient");
    if (tensor_count(root) != 1 || root->dtype == HP_COMPLEX64) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "backward: the loss must have one real element, but is %s",
                      tensor_summary(root).text);
        return c->status;
    }
    tensor *seed = tensor_create(c, root->dtype, &root->shape);
    if (!seed)
        return c->status;
    tensor_fill(c, seed, 1);
    engine_run(c, &(backward_request){.roots = &root, .seeds = &seed, .root_count = 1});
    object_release(c, seed);
    return c->status;
}
