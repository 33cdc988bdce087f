/* Runs a module's forward hooks and backward hooks. */
#include "nn/hooks.h"

#include <string.h>

#include "autograd/engine/engine.h"
#include "autograd/recompute/opaque_call.h"

/* A recomputation gets what the hooks gave in the forward, even if they have been removed since. */
void module_hooks_run_forward(hp_ctx *c, hp_module *m, hp_hook_kind kind, hp_tensor *operands,
                              int64_t count, int64_t replaceable) {
    const char *name =
        kind == HP_BEFORE_FORWARD ? "a hook before the forward" : "a hook after the forward";
    hp_tensor replacements[2 * HOOK_MAX_OPERANDS];
    opaque_call once;
    if (!m->hooks[kind] && !ctx_is_recomputing(c))
        return;
    if (opaque_call_enter_once(c, &once, name, replacements, replaceable)) {
        memcpy(replacements, operands, (size_t)count * sizeof(hp_tensor));
        hooks_run(c, m->hooks[kind], replacements, count, replaceable, NULL);
        for (int64_t i = 0; i < replaceable; i++)
            if (replacements[i] == operands[i])
                replacements[i] = NULL;
        opaque_call_leave(c, &once, replacements, replaceable);
    }
    for (int64_t i = 0; i < replaceable; i++)
        if (replacements[i])
            operands[i] = replacements[i];
}

/* Which of a call's inputs, or outputs, pass through the identity op. */
typedef struct hooked_slots {
    int slot_count;
    int count;
    int slots[HOOK_MAX_OPERANDS];
} hooked_slots;

struct hooked_call {
    object base;
    /* It retains the hooks and not their module, as the module's gradients can hold this call. */
    closure *before;
    closure *after;
    hooked_slots entry;
    hooked_slots exit;
    tensor *output_grads[HOOK_MAX_OPERANDS]; /* from the exit's backward until the entry's */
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

/* Spreads an identity op's gradients over all the slots, runs the hooks, and gathers them again. */
static void run_hooks(hp_ctx *c, closure *hooks, const hooked_slots *at, op_gradients *g,
                      hp_tensor *operands, int count) {
    for (int i = 0; i < at->count; i++)
        operands[at->slots[i]] = g->grads[i];
    hooks_run(c, hooks, operands, count, at->slot_count, engine_check_replacement);
    for (int i = 0; i < at->count; i++)
        g->results[i] = operands[at->slots[i]];
}

/* Runs the HP_AFTER_BACKWARD hooks. `g` is not used if no input needs a gradient. */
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

static void record_identity(hp_ctx *c, hooked_call *self, const op *which, hooked_slots *at,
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

hooked_call *module_hooks_wrap_inputs(hp_ctx *c, hp_module *m, hp_tensor *inputs, int count) {
    hooked_call *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return NULL;
    self->before = object_retain(m->hooks[HP_BEFORE_BACKWARD]);
    self->after = object_retain(m->hooks[HP_AFTER_BACKWARD]);
    record_identity(c, self, &ENTRY_OP, &self->entry, inputs, count);
    return self;
}

void module_hooks_wrap_outputs(hp_ctx *c, hooked_call *call, hp_tensor *outputs, int count) {
    if (call && ctx_ok(c))
        record_identity(c, call, &EXIT_OP, &call->exit, outputs, count);
    object_release(c, call);
}
