/* The autograd engine: runs each node's backward rule, and accumulates its results along the
 * edges. */
#include "autograd/engine/engine.h"

#include "autograd/builtin/add.h"
#include "autograd/builtin/redistribute.h"
#include "autograd/builtin/reshape.h"
#include "autograd/builtin/sum.h"
#include "autograd/builtin/to.h"
#include "autograd/engine/graph_task.h"
#include "autograd/op/anomaly.h"
#include "hp/autograd.h"
#include "tensor/transfer.h"

static bool can_add_in_place(const tensor *sum, const tensor *term) {
    return tensor_is_row_major(sum) && tensor_device(sum) == tensor_device(term) &&
           sum->layout == term->layout && !(sum->layout && sum->layout->partials);
}

void engine_accumulate(hp_ctx *c, tensor **sum, tensor *term) {
    if (!*sum) {
        *sum = object_retain(term);
        return;
    }
    bool has_history = c->mode.grad_enabled && (term->requires_grad || (*sum)->requires_grad);
    if (!has_history && !(*sum)->requires_grad && tensor_is_unshared(*sum) &&
        can_add_in_place(*sum, term)) {
        builtin_add_in_place(c, *sum, term);
        return;
    }
    scope opened = scope_open(c);
    hp_tensor earlier = tensor_new_handle(c, *sum);
    tensor *total = object_retain(tensor_of(c, hp_add(c, earlier, tensor_new_handle(c, term))));
    scope_close(c, opened);
    object_release(c, *sum);
    *sum = total;
}

/* Whether a gradient can become a tensor's `grad` without a copy. */
static bool can_steal(const tensor *grad) {
    return tensor_is_unshared(grad) && tensor_is_row_major(grad) && !grad->is_number &&
           !grad->is_stand_in &&
           (!grad->layout || grad->storage->bytes == tensor_local_bytes(grad));
}

/* A gradient on meta would lose the values. One on another device comes from a graph that is older
 * than its parameter's move. */
static bool check_grad_device(hp_ctx *c, const tensor *grad_owner, const tensor *grad) {
    if (tensor_device(grad) == tensor_device(grad_owner) || tensor_is_meta(grad_owner))
        return true;
    phrase name = grad_owner->parameter_path ? phrase_format("%s", grad_owner->parameter_path->text)
                                             : tensor_summary(grad_owner);
    if (tensor_is_meta(grad))
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "the gradient of %s is on the meta device, because something that the "
                        "result was computed from is",
                        name.text);
    return CTX_FAIL(c, HP_ERROR_STATE,
                    "%s has moved from %s to %s since the forward; run the forward again",
                    name.text, tensor_device(grad)->name, tensor_device(grad_owner)->name);
}

void engine_add_to_grad(hp_ctx *c, tensor *grad_owner, tensor *grad) {
    if (!check_grad_device(c, grad_owner, grad))
        return;
    if (grad_owner->grad && !grad_owner->grad->requires_grad && !c->mode.grad_enabled &&
        can_add_in_place(grad_owner->grad, grad) && grad_owner->grad->storage != grad->storage) {
        builtin_add_in_place(c, grad_owner->grad, grad);
    } else if (grad_owner->grad || can_steal(grad)) {
        engine_accumulate(c, &grad_owner->grad, grad);
    } else {
        scope opened = scope_open(c);
        grad_owner->grad = object_retain(tensor_of(c, hp_clone(c, tensor_new_handle(c, grad))));
        scope_close(c, opened);
    }
}

bool engine_check_replacement(hp_ctx *c, hp_tensor original, hp_tensor replacement, int64_t slot) {
    if (!original)
        return REJECT(c, "a hook gave a gradient for slot %d, which has none", (int)slot);
    const tensor *before = tensor_of(c, original);
    const tensor *after = tensor_of(c, replacement);
    if (!before || !after)
        return false;
    if (tensor_device(before) != tensor_device(after) && !tensor_is_meta(before) &&
        !tensor_is_meta(after))
        return REJECT(c, "a hook replaced a gradient on %s with one on %s",
                      tensor_device(before)->name, tensor_device(after)->name);
    return (before->dtype == after->dtype && before->layout == after->layout &&
            shape_equal(&before->shape, &after->shape)) ||
           REJECT(c, "a hook replaced a gradient of %s with one of %s", tensor_summary(before).text,
                  tensor_summary(after).text);
}

static void run_hooks(hp_ctx *c, closure *hooks, tensor **grad) {
    scope opened = scope_open(c);
    hp_tensor handle = tensor_new_handle(c, *grad);
    hooks_run(c, hooks, &handle, 1, 1, engine_check_replacement);
    tensor *replaced = object_retain(tensor_of(c, handle));
    if (c->mode.detects_anomalies)
        anomaly_check(c, replaced, "the hooks' result", 0, NULL, 0);
    scope_close(c, opened);
    object_release(c, *grad);
    *grad = replaced;
}

/* Whether an output's gradient is added to its tensor's `grad` in this pass. */
static bool accumulates(const backward_request *request, const node_task *complete, int output) {
    if (!request->targets)
        return true;
    for (const target_link *link = complete->targets; link; link = link->next)
        if (link->output == output)
            return false; /* the receiver gets that gradient */
    return request->fills_retained && complete->node->op;
}

/* Gives a gradient that the user will see its tensor's layout. Between ops a gradient stays in
 * whatever layout it came out in, which saves traffic. */
static void match_layout(hp_ctx *c, tensor **grad, const hp_layout *of_tensor) {
    const hp_layout *wanted = layout_of_gradient(c, of_tensor);
    if (!*grad || (*grad)->layout == wanted)
        return;
    scope opened = scope_open(c);
    tensor *conformed =
        object_retain(tensor_of(c, builtin_redistribute(c, tensor_new_handle(c, *grad), wanted)));
    scope_close(c, opened);
    object_release(c, *grad);
    *grad = conformed;
}

/* Gives a node's complete output gradients to their hooks, tensors and receiver. */
static void deliver(hp_ctx *c, const backward_request *request, node_task *complete) {
    for (int i = 0; i < complete->node->output_count && ctx_ok(c); i++) {
        const node_output *output_state = &complete->node->outputs[i];
        const op *maker = complete->node->op;
        if (!maker || maker->shows_gradients || output_state->hooks || output_state->grad_owner ||
            complete->targets)
            match_layout(c, &complete->grads[i], complete->node->output_specs[i].layout);
        if (!complete->grads[i])
            continue;
        if (c->mode.detects_anomalies)
            anomaly_check(c, complete->grads[i], "the sum of the gradients for output", i, NULL, 0);
        if (output_state->hooks)
            run_hooks(c, output_state->hooks, &complete->grads[i]);
        if (output_state->grad_owner && output_state->grad_owner->requires_grad && ctx_ok(c) &&
            accumulates(request, complete, i))
            engine_add_to_grad(c, output_state->grad_owner, complete->grads[i]);
    }
    for (const target_link *link = complete->targets; link && ctx_ok(c); link = link->next)
        if (complete->grads[link->output] || request->reports_absent)
            request->receive(c, request->user, link->index, complete->grads[link->output]);
}

static void release_grads(hp_ctx *c, node_task *done) {
    object_release(c, done->grad_buffer);
    done->grad_buffer = NULL;
    for (int i = 0; i < done->node->output_count; i++) {
        object_release(c, done->grads[i]);
        done->grads[i] = NULL;
    }
}

/* Lets a leaf's sum begin where an earlier pass has left it. This comes as late as it can, since
 * the partial sum may still be on its way. */
static void resume_sum(hp_ctx *c, const backward_request *request, node_task *receiver) {
    if (request->find_partial_sum && !receiver->node->op && receiver->targets &&
        !receiver->grads[0])
        receiver->grads[0] = request->find_partial_sum(c, request->user, receiver->targets->index);
}

/* Adds `grad`, which it takes over and which may be NULL, at the far end of an edge. A leaf is
 * delivered as soon as it is complete, so that its all-reduce can overlap the rest of backward. */
static void send_gradient(hp_ctx *c, const backward_request *request, const graph_task *graph,
                          edge along, tensor *grad) {
    node_task *receiver = graph_task_receiver(graph, along);
    if (receiver)
        resume_sum(c, request, receiver);
    if (receiver && grad && ctx_ok(c))
        engine_accumulate(c, &receiver->grads[along.output], grad);
    object_release(c, grad);
    if (!receiver || --receiver->dependencies > 0 || receiver->node->op)
        return;
    const char *outer = c->mode.enclosing_op;
    c->mode.enclosing_op = receiver->node->name;
    deliver(c, request, receiver);
    c->mode.enclosing_op = outer;
    release_grads(c, receiver);
}

/* The memory in which a leaf's first gradient may be computed, or NULL. A hook could keep the
 * gradient, and so must not get one in memory that is used again. */
static const tensor *offer_grad_buffer(hp_ctx *c, const backward_request *request,
                                       node_task *leaf) {
    if (!request->find_grad_buffer || !leaf->targets || leaf->grads[0] || leaf->grad_buffer ||
        leaf->node->outputs[0].hooks)
        return NULL;
    leaf->grad_buffer = request->find_grad_buffer(c, request->user, leaf->targets->index);
    return leaf->grad_buffer;
}

/* The leaf's sum so far, if a backward rule may add to it in place. */
static tensor *offer_accumulated(const node_task *leaf) {
    tensor *sum = leaf->grads[0];
    if (!sum || sum->layout || sum->requires_grad || !tensor_is_row_major(sum))
        return NULL;
    return tensor_is_unshared(sum) ||
                   (leaf->grad_buffer && leaf->grad_buffer->storage == sum->storage)
               ? sum
               : NULL;
}

/* Lets a backward rule write a leaf's gradient in its final place. Not in a recomputed block, whose
 * recomputation must run the same ops. */
static void offer_destinations(hp_ctx *c, const backward_request *request, const node_task *current,
                               op_gradients *g) {
    for (int i = 0; i < current->node->input_count && i < OP_MAX_SAVING; i++) {
        node_task *receiver = graph_task_receiver(current->graph, current->node->edges[i]);
        bool is_leaf = receiver && !receiver->node->op && !request->create_graph && !c->mode.region;
        if (is_leaf)
            resume_sum(c, request, receiver);
        g->grad_buffers[i] = is_leaf ? offer_grad_buffer(c, request, receiver) : NULL;
        g->accumulated[i] = is_leaf ? offer_accumulated(receiver) : NULL;
    }
}

/* Fills `g` for the node's backward rule. False if no gradient reached the node. */
static bool prepare_rule(hp_ctx *c, node_task *current, op_gradients *g) {
    const node *self = current->node;
    g->attributes = self->attributes;
    g->held = self->held;
    g->input_count = self->input_count;
    g->output_count = self->output_count;
    g->input_specs = self->input_specs;
    g->output_specs = self->output_specs;
    for (int i = 0; i < self->input_count; i++) {
        g->needed[i] = graph_task_receiver(current->graph, self->edges[i]) != NULL;
        g->results[i] = NULL;
    }
    bool is_reached = false;
    for (int i = 0; i < self->output_count; i++) {
        g->grads[i] = tensor_new_handle(c, current->grads[i]);
        is_reached = is_reached || g->grads[i];
    }
    return is_reached;
}

/* A host scalar may have met tensors of any device, so its gradient can come from there. */
static tensor *match_device(hp_ctx *c, tensor *grad, const spec *wanted, int input) {
    if (tensor_device(grad) == wanted->device || tensor_is_meta(grad) ||
        wanted->device == &meta_device)
        return grad;
    if (wanted->shape.rank > 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the gradient for input %d is on %s, but that input is on %s", input,
                      tensor_device(grad)->name, wanted->device->name);
    return tensor_of(c, builtin_to(c, tensor_new_handle(c, grad), wanted->device));
}

/* A backward rule's result for an input, borrowed, with that input's shape, dtype and device. */
static tensor *take_result(hp_ctx *c, const node_task *current, hp_tensor given, int input) {
    const spec *wanted = &current->node->input_specs[input];
    tensor *result = tensor_of(c, given);
    if (result &&
        (result->dtype != wanted->dtype || !shape_equal(&result->shape, &wanted->shape))) {
        if (!shape_covers(&result->shape, &wanted->shape))
            ctx_set_error(c, HP_ERROR_ARGUMENT,
                          "the gradient for input %d is %s, but that input is %s", input,
                          shape_describe(&result->shape).text, shape_describe(&wanted->shape).text);
        result = tensor_of(c, builtin_fit_gradient(c, given, wanted));
    }
    if (result && !result->layout != !wanted->layout)
        result = tensor_of(c, builtin_redistribute(c, tensor_new_handle(c, result),
                                                   layout_of_gradient(c, wanted->layout)));
    if (result)
        result = match_device(c, result, wanted, input);
    if (result && c->mode.detects_anomalies)
        anomaly_check(c, result, "the gradient for input", input, current->grads,
                      current->node->output_count);
    return result;
}

/* The backward of a fused op under create_graph: runs its unfused form, and differentiates that. */
static void differentiate_unfused(hp_ctx *c, const op *which, op_gradients *g) {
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

/* Runs a node's backward rule. Leaves in `results` a reference to each needed gradient, or NULL,
 * and returns their count. */
static int run_rule(hp_ctx *c, const backward_request *request, node_task *current,
                    tensor **results) {
    node *self = current->node;
    op_gradients g;
    scope opened = scope_open(c);
    bool is_ready = prepare_rule(c, current, &g) && node_unpack(c, self, &g);
    offer_destinations(c, request, current, &g);
    if (is_ready && self->op->unfused && c->mode.grad_enabled)
        differentiate_unfused(c, self->op, &g);
    else if (is_ready)
        self->op->backward(c, &g);
    int count = self->input_count;
    for (int i = 0; i < count; i++) {
        bool is_given = g.needed[i] && g.results[i];
        results[i] = is_given ? object_retain(take_result(c, current, g.results[i], i)) : NULL;
    }
    scope_close(c, opened);
    return count;
}

static void run_task(hp_ctx *c, const backward_request *request, node_task *current) {
    node *self = current->node;
    c->mode.path = self->path;
    c->mode.enclosing_op = self->name;
    c->mode.default_device = self->device;
    deliver(c, request, current);
    if (!current->runs)
        return;
    tensor *results[OP_MAX_OPERANDS];
    int count = run_rule(c, request, current, results);
    release_grads(c, current);
    if (request->retain_graph)
        node_evict_saved(c, self);
    else
        node_free_saved(c, self);
    for (int i = 0; i < count; i++)
        send_gradient(c, request, current->graph, self->edges[i], results[i]);
}

/* A view of a root's gradient can become a leaf's, so it has to be on the root's device, and a
 * DTensor if the root is. */
static tensor *take_seed(hp_ctx *c, const tensor *root, tensor *seed) {
    tensor *taken = tensor_to(c, seed, tensor_device(root));
    if (!seed->layout != !root->layout)
        match_layout(c, &taken, root->layout);
    return taken;
}

static void report_unreached(hp_ctx *c, const backward_request *request, const graph_task *graph) {
    for (int64_t i = 0; request->reports_absent && i < request->target_count && ctx_ok(c); i++)
        if (!graph_task_receiver(graph, (edge){.source = request->targets[i]->node}))
            request->receive(c, request->user, i, NULL);
}

bool engine_run(hp_ctx *c, const backward_request *request) {
    graph_task graph = {0};
    ctx_mode outer = c->mode;
    c->mode.grad_enabled = request->create_graph;
    c->mode.autocast_enabled = false; /* a backward rule names the dtypes that it wants */
    c->mode.in_backward = true;
    c->mode.custom_saves = NULL;
    c->mode.implicit_replication = true;
    c->mode.save_to = SAVE_TO_MEMORY;
    bool is_built = graph_task_build(c, &graph, request);
    report_unreached(c, request, &graph);
    for (int64_t i = 0; is_built && i < request->root_count; i++)
        send_gradient(c, request, &graph, node_edge_to(c, request->roots[i]),
                      take_seed(c, request->roots[i], request->grad_outputs[i]));
    for (node_task *current = graph.first; current && ctx_ok(c); current = current->next)
        run_task(c, request, current);
    c->mode = outer;
    graph_task_destroy(c, &graph);
    return ctx_ok(c);
}
