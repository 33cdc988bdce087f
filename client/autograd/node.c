/* Records ops on the tape, with the tensors that their backward rules need. */
#include "autograd/node.h"

#include <inttypes.h>
#include <string.h>

void node_free_saved(hp_ctx *c, node *self) {
    self->is_spent = self->is_spent || self->saved_count > 0;
    while (self->saved_count > 0)
        object_release(c, self->saved[--self->saved_count].value);
}

static void finalize(hp_ctx *c, void *object_pointer) {
    node *self = object_pointer;
    node_free_saved(c, self);
    for (int i = 0; i < self->input_count; i++)
        object_release(c, self->edges[i].source);
    object_release(c, self->site);
}

static node *create_node(hp_ctx *c, const op *which, int inputs, int outputs, int saved) {
    size_t bytes = sizeof(node) + (size_t)inputs * (sizeof(edge) + sizeof(spec)) +
                   (size_t)outputs * (sizeof(outlet) + sizeof(spec)) +
                   (size_t)saved * sizeof(saved_tensor) + (which ? which->attributes_size : 0);
    node *self = object_create(c, bytes, finalize);
    if (!self)
        return NULL;
    self->op = which;
    self->site = object_retain(c->mode.site);
    self->input_count = inputs;
    self->output_count = outputs;
    self->edges = (edge *)(self + 1);
    self->input_specs = (spec *)(self->edges + inputs);
    self->output_specs = self->input_specs + inputs;
    self->outlets = (outlet *)(self->output_specs + outputs);
    self->saved = (saved_tensor *)(self->outlets + outputs);
    self->attributes = self->saved + saved;
    return self;
}

edge node_edge_to(hp_ctx *c, tensor *t) {
    if (!t->node) {
        t->node = create_node(c, NULL, 0, 1, 0);
        if (!t->node)
            return (edge){0};
        t->node->output_specs[0] = (spec){t->dtype, t->shape};
        t->node->outlets[0].holder = t;
        t->watcher = &t->node->outlets[0].holder;
    }
    return (edge){t->node, t->output};
}

static bool has_gradient(const op_call *call, int output) {
    bool is_constant = output < OP_MAX_SAVING && (call->op->constant & OP_OUTPUT(output));
    return !is_constant && dtype_is_differentiable(call->outputs[output]->dtype);
}

/* Whether the call belongs on the tape; and if so, what to save. */
static bool plan_recording(const op_call *call, operand_set *saves) {
    bool gives_gradient = false;
    for (int i = 0; i < call->output_count; i++)
        gives_gradient = gives_gradient || has_gradient(call, i);
    bool needs_gradient = false;
    *saves = 0;
    for (int i = 0; i < call->input_count; i++) {
        if (!call->inputs[i] || !call->inputs[i]->requires_grad)
            continue;
        needs_gradient = true;
        if (i < OP_MAX_SAVING)
            *saves |= call->op->saves[i];
    }
    return needs_gradient && gives_gradient && call->op->backward;
}

static void link_inputs(hp_ctx *c, node *self, const op_call *call) {
    for (int i = 0; i < call->input_count; i++) {
        tensor *input = call->inputs[i];
        if (!input)
            continue;
        self->input_specs[i] = (spec){input->dtype, input->shape};
        if (!input->requires_grad)
            continue;
        self->edges[i] = node_edge_to(c, input);
        object_retain(self->edges[i].source);
    }
}

static void save_operands(hp_ctx *c, node *self, const op_call *call, operand_set saves) {
    for (; saves != 0; saves &= saves - 1) {
        int operand = __builtin_ctz(saves);
        const tensor *t = operand < OP_MAX_SAVING ? call->inputs[operand]
                                                  : call->outputs[operand - OP_MAX_SAVING];
        tensor *alias = t ? tensor_alias(c, t) : NULL;
        if (alias)
            self->saved[self->saved_count++] = (saved_tensor){alias, t->storage->version, operand};
    }
}

static void give_history(tensor *t, edge origin) {
    t->node = object_retain(origin.source);
    t->output = origin.output;
    t->requires_grad = true;
}

bool node_record(hp_ctx *c, const op_call *call) {
    operand_set saves;
    if (!c->mode.grad_enabled || !plan_recording(call, &saves))
        return true;
    node *self =
        create_node(c, call->op, call->input_count, call->output_count, __builtin_popcount(saves));
    if (!self)
        return false;
    self->sequence = ++c->nodes_recorded;
    if (call->op->attributes_size > 0)
        memcpy(self->attributes, call->attributes, call->op->attributes_size);
    link_inputs(c, self, call);
    save_operands(c, self, call, saves);
    for (int i = 0; i < call->output_count; i++) {
        self->output_specs[i] = (spec){call->outputs[i]->dtype, call->outputs[i]->shape};
        if (has_gradient(call, i))
            give_history(call->outputs[i], (edge){self, i});
    }
    object_release(c, self);
    return ctx_ok(c);
}

static edge origin_of(node *self, int operand) {
    if (operand < OP_MAX_SAVING)
        return self->edges[operand];
    int output = operand - OP_MAX_SAVING;
    bool is_constant = (self->op->constant & OP_OUTPUT(output)) ||
                       !dtype_is_differentiable(self->output_specs[output].dtype);
    return is_constant ? (edge){0} : (edge){self, output};
}

static hp_tensor unpack_one(hp_ctx *c, node *self, const saved_tensor *saved) {
    uint64_t version = saved->value->storage->version;
    if (version != saved->version)
        ctx_set_error(
            c, HP_ERROR_STATE,
            "its %s %d, %s, was changed in place after it was saved for backward (version %" PRIu64
            ", now %" PRIu64 ")",
            saved->operand < OP_MAX_SAVING ? "input" : "output", saved->operand % OP_MAX_SAVING,
            tensor_summary(saved->value).text, saved->version, version);
    edge origin = origin_of(self, saved->operand);
    if (!c->mode.grad_enabled || !origin.source)
        return tensor_lend(c, saved->value);
    tensor *attached = tensor_alias(c, saved->value);
    if (attached)
        give_history(attached, origin);
    return scope_adopt(c, attached);
}

bool node_unpack(hp_ctx *c, node *self, op_gradients *g) {
    memset(g->inputs, 0, sizeof g->inputs);
    memset(g->outputs, 0, sizeof g->outputs);
    if (self->is_spent)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "an earlier backward has freed what this op saved; give that one "
                        "retain_graph to go through the graph again");
    for (int i = 0; i < self->saved_count; i++) {
        int operand = self->saved[i].operand;
        hp_tensor *handles = operand < OP_MAX_SAVING ? g->inputs : g->outputs;
        handles[operand % OP_MAX_SAVING] = unpack_one(c, self, &self->saved[i]);
    }
    return ctx_ok(c);
}
