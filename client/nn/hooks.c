/* The gates at the two ends of a hooked module. */
#include "nn/hooks.h"

#include "autograd/engine/engine.h"

/* Which of a call's slots pass through a gate. */
typedef struct gate {
    int slot_count;
    int count;
    int slots[HOOK_MAX_OPERANDS];
} gate;

struct hooked_call {
    object base;
    /* The hooks, and not their module: its parameters' gradients can hold this. */
    closure *before;
    closure *after;
    gate entry;
    gate exit;
    tensor *output_grads[HOOK_MAX_OPERANDS]; /* between the two gates' rules */
};

static void forget_output_grads(hp_ctx *c, hooked_call *self) {
    for (int slot = 0; slot < self->exit.slot_count; slot++) {
        object_release(c, self->output_grads[slot]);
        self->output_grads[slot] = NULL;
    }
}

static void finalize(hp_ctx *c, void *object_pointer) {
    hooked_call *self = object_pointer;
    forget_output_grads(c, self);
    object_release(c, self->before);
    object_release(c, self->after);
}

/* Spreads a gate's gradients over all the slots, runs the hooks, and gathers them again. */
static void run_hooks(hp_ctx *c, closure *hooks, const gate *at, op_gradients *g,
                      hp_tensor *operands, int count) {
    for (int i = 0; i < at->count; i++)
        operands[at->slots[i]] = g->grads[i];
    hooks_run(c, hooks, operands, count, at->slot_count, engine_check_replacement);
    for (int i = 0; i < at->count; i++)
        g->results[i] = operands[at->slots[i]];
}

/* `g` is not used if no input passes the gate. */
static void run_after_hooks(hp_ctx *c, hooked_call *self, op_gradients *g) {
    hp_tensor operands[2 * HOOK_MAX_OPERANDS] = {0};
    for (int slot = 0; slot < self->exit.slot_count; slot++)
        operands[self->entry.slot_count + slot] = tensor_new_handle(c, self->output_grads[slot]);
    forget_output_grads(c, self);
    run_hooks(c, self->after, &self->entry, g, operands,
              self->entry.slot_count + self->exit.slot_count);
}

static void entry_backward(hp_ctx *c, op_gradients *g) {
    run_after_hooks(c, g->held, g);
}

static void exit_backward(hp_ctx *c, op_gradients *g) {
    hooked_call *self = g->held;
    hp_tensor operands[HOOK_MAX_OPERANDS] = {0};
    run_hooks(c, self->before, &self->exit, g, operands, self->exit.slot_count);
    forget_output_grads(c, self);
    if (!self->after)
        return;
    /* With their history, the gradients could hold this very node, and never be freed. */
    for (int slot = 0; slot < self->exit.slot_count; slot++) {
        const tensor *grad = operands[slot] ? tensor_of(c, operands[slot]) : NULL;
        self->output_grads[slot] = grad ? tensor_alias(c, grad) : NULL;
    }
    if (self->entry.count == 0)
        run_after_hooks(c, self, g);
}

static const op ENTRY_OP = {
    .name = "module_inputs", .backward = entry_backward, .shows_gradients = true};
static const op EXIT_OP = {
    .name = "module_outputs", .backward = exit_backward, .shows_gradients = true};

static void pass_through(hp_ctx *c, hooked_call *self, const op *which, gate *at,
                         hp_tensor *operands, int count) {
    op_call call = {.op = which};
    at->slot_count = count;
    for (int slot = 0; slot < count; slot++) {
        tensor *passing = operands[slot] ? tensor_of(c, operands[slot]) : NULL;
        tensor *alias = passing && passing->requires_grad ? tensor_alias(c, passing) : NULL;
        if (!alias)
            continue;
        at->slots[at->count++] = slot;
        call.inputs[call.input_count++] = passing;
        call.outputs[call.output_count++] = alias;
    }
    if (ctx_ok(c))
        node_record(c, &call, &(node_extras){.name = which->name, .held = self});
    for (int i = 0; i < at->count; i++)
        operands[at->slots[i]] = scope_adopt(c, call.outputs[i]);
}

hooked_call *backward_hooks_enter(hp_ctx *c, hp_module *m, hp_tensor *inputs, int count) {
    hooked_call *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return NULL;
    self->before = object_retain(m->hooks[HP_BEFORE_BACKWARD]);
    self->after = object_retain(m->hooks[HP_AFTER_BACKWARD]);
    pass_through(c, self, &ENTRY_OP, &self->entry, inputs, count);
    return self;
}

void backward_hooks_leave(hp_ctx *c, hooked_call *call, hp_tensor *outputs, int count) {
    if (call && ctx_ok(c))
        pass_through(c, call, &EXIT_OP, &call->exit, outputs, count);
    object_release(c, call);
}
