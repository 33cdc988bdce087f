/* Records ops in the autograd graph, with the saved tensors that their backward rules need. */
#include "autograd/graph/node.h"

#include <string.h>

void node_free_saved(hp_ctx *c, node *self) {
    self->has_freed_saved = self->has_freed_saved || self->saved_count > 0;
    while (self->saved_count > 0)
        saved_tensor_release(c, &self->saved[--self->saved_count].saved);
}

void node_evict_saved(hp_ctx *c, node *self) {
    for (int i = 0; i < self->saved_count; i++)
        saved_tensor_evict(c, &self->saved[i].saved);
}

static void finalize(hp_ctx *c, void *object_pointer) {
    node *self = object_pointer;
    node_free_saved(c, self);
    for (int i = 0; i < self->input_count; i++)
        object_release(c, self->edges[i].source);
    for (int i = 0; i < self->output_count; i++)
        object_release(c, self->outputs[i].hooks);
    object_release(c, self->held);
    object_release(c, self->path);
}

/* A node and its arrays in one allocation. Without an op it is a leaf's. */
static node *create_node(hp_ctx *c, const op *which, int inputs, int outputs, int saved) {
    size_t bytes = sizeof(node) + (size_t)inputs * (sizeof(edge) + sizeof(spec)) +
                   (size_t)outputs * (sizeof(node_output) + sizeof(spec)) +
                   (size_t)saved * sizeof(saved_operand) + (which ? which->attributes_size : 0);
    node *self = object_create(c, bytes, finalize);
    if (!self)
        return NULL;
    self->op = which;
    self->name = which ? which->name : "leaf";
    self->sequence = ++c->autograd->nodes_recorded;
    self->path = object_retain(c->mode.path);
    self->input_count = inputs;
    self->output_count = outputs;
    self->edges = (edge *)(self + 1);
    self->input_specs = (spec *)(self->edges + inputs);
    self->output_specs = self->input_specs + inputs;
    self->outputs = (node_output *)(self->output_specs + outputs);
    self->saved = (saved_operand *)(self->outputs + outputs);
    self->attributes = self->saved + saved;
    return self;
}

void node_retain_grad(node_output *output, tensor *grad_owner) {
    if (output->grad_owner && output->grad_owner != grad_owner)
        output->grad_owner->weak_reference = NULL;
    output->grad_owner = grad_owner;
    grad_owner->weak_reference = &output->grad_owner;
}

edge node_edge_to(hp_ctx *c, tensor *t) {
    if (!t->node) {
        t->node = create_node(c, NULL, 0, 1, 0);
        if (!t->node)
            return (edge){0};
        t->node->device = t->storage ? tensor_device(t) : &cpu_device;
        t->node->output_specs[0] = spec_of_tensor(t);
        node_retain_grad(&t->node->outputs[0], t);
    }
    return (edge){.source = t->node, .output = t->output};
}

static bool has_gradient(const op *which, int output, hp_dtype dtype) {
    bool is_constant = output < OP_MAX_SAVING && (which->constant & OP_OUTPUT(output));
    return !is_constant && dtype_is_differentiable(dtype);
}

/* Whether the call needs a node; and if so, which operands to save. */
static bool plan_recording(const op_call *call, operand_set *saves) {
    bool needs_gradient = false;
    *saves = 0;
    for (int i = 0; i < call->input_count; i++) {
        if (!call->inputs[i] || !call->inputs[i]->requires_grad)
            continue;
        needs_gradient = true;
        if (i < OP_MAX_SAVING)
            *saves |= call->op->saves[i];
    }
    for (int i = 0; needs_gradient && call->op->backward && i < call->output_count; i++)
        if (has_gradient(call->op, i, call->outputs[i]->dtype))
            return true;
    return false;
}

static void link_inputs(hp_ctx *c, node *self, const op_call *call) {
    for (int i = 0; i < call->input_count; i++) {
        tensor *input = call->inputs[i];
        if (!input)
            continue;
        self->input_specs[i] = spec_of_tensor(input);
        if (!input->requires_grad)
            continue;
        self->edges[i] = node_edge_to(c, input);
        object_retain(self->edges[i].source);
    }
}

static void save(hp_ctx *c, node *self, const tensor *t, saved_operand entry) {
    saved_operand *added = &self->saved[self->saved_count];
    *added = entry;
    if (t && saved_tensor_save(c, &added->saved, t, entry.is_output || entry.is_listed))
        self->saved_count++;
}

static void save_operands(hp_ctx *c, node *self, const op_call *call, operand_set saves) {
    for (; saves != 0; saves &= saves - 1) {
        int bit = __builtin_ctz(saves);
        saved_operand entry = {.is_output = bit >= OP_MAX_SAVING, .operand = bit % OP_MAX_SAVING};
        save(c, self, entry.is_output ? call->outputs[entry.operand] : call->inputs[entry.operand],
             entry);
    }
}

static void save_listed(hp_ctx *c, node *self, const op_call *call, const tensor *listed) {
    saved_operand entry = {.is_listed = true, .operand = -1};
    for (int i = 0; i < call->input_count; i++)
        if (call->inputs[i] == listed)
            entry.operand = i;
    for (int i = 0; i < call->output_count; i++)
        if (call->outputs[i] == listed)
            entry = (saved_operand){.is_listed = true, .is_output = true, .operand = i};
    save(c, self, listed, entry);
}

void node_give_history(tensor *t, edge origin) {
    t->node = object_retain(origin.source);
    t->output = origin.output;
    t->requires_grad = true;
}

bool node_record(hp_ctx *c, const op_call *call, const node_extras *extras) {
    operand_set saves;
    if (!c->mode.grad_enabled || !plan_recording(call, &saves))
        return true;
    node *self = create_node(c, call->op, call->input_count, call->output_count,
                             __builtin_popcount(saves) + (extras ? extras->listed_count : 0));
    if (!self)
        return false;
    if (call->op->attributes_size > 0)
        memcpy(self->attributes, call->attributes, call->op->attributes_size);
    self->device = tensor_device(call->outputs[0]);
    link_inputs(c, self, call);
    save_operands(c, self, call, saves);
    if (extras) {
        self->name = extras->name;
        self->held = object_retain(extras->held);
        for (int i = 0; i < extras->listed_count; i++)
            save_listed(c, self, call, extras->listed[i]);
    }
    for (int i = 0; i < call->output_count; i++) {
        tensor *output = call->outputs[i];
        self->output_specs[i] = spec_of_tensor(output);
        if (has_gradient(call->op, i, output->dtype))
            node_give_history(output, (edge){.source = self, .output = i});
    }
    object_release(c, self);
    return ctx_ok(c);
}

static edge origin_of(node *self, const saved_operand *entry) {
    if (entry->operand < 0)
        return (edge){0};
    if (!entry->is_output)
        return self->edges[entry->operand];
    return has_gradient(self->op, entry->operand, entry->saved.value->dtype)
               ? (edge){.source = self, .output = entry->operand}
               : (edge){0};
}

static hp_tensor unpack_one(hp_ctx *c, node *self, saved_operand *entry) {
    const char *role = entry->is_output ? "its output" : "its input";
    tensor *value = saved_tensor_unpack(c, &entry->saved, entry->operand < 0 ? "a tensor" : role,
                                        entry->operand);
    edge origin = c->mode.grad_enabled ? origin_of(self, entry) : (edge){0};
    /* A custom op gets an alias, since it could give the tensor a history. */
    if (!value || (!origin.source && !entry->is_listed))
        return scope_adopt(c, value);
    tensor *attached = tensor_alias(c, value);
    object_release(c, value);
    if (attached && origin.source)
        node_give_history(attached, origin);
    return scope_adopt(c, attached);
}

bool node_unpack(hp_ctx *c, node *self, op_gradients *g) {
    memset(g->inputs, 0, sizeof g->inputs);
    memset(g->outputs, 0, sizeof g->outputs);
    g->listed_count = 0;
    if (self->has_freed_saved)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "an earlier backward has freed what this op saved; give that one "
                        "retain_graph to go through the graph again");
    for (int i = 0; i < self->saved_count; i++) {
        saved_operand *entry = &self->saved[i];
        hp_tensor unpacked = unpack_one(c, self, entry);
        if (entry->is_listed)
            g->listed[g->listed_count++] = unpacked;
        else
            (entry->is_output ? g->outputs : g->inputs)[entry->operand] = unpacked;
    }
    return ctx_ok(c);
}
