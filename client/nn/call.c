/* Calls modules, each in a scope of its own. */
#include <inttypes.h>

#include "nn/backward_hooks.h"

typedef struct operands {
    const hp_tensor *inputs;
    int64_t input_count;
    hp_tensor *outputs;
    int64_t output_count;
} operands;

static void call(hp_ctx *c, hp_module *m, const operands *io);

static hp_tensor call_children(hp_ctx *c, hp_module *m, hp_tensor x) {
    hp_tensor current = x;
    for (size_t i = 0; i < m->child_count; i++) {
        hp_tensor next;
        call(c, m->children[i], &(operands){&current, 1, &next, 1});
        if (i > 0)
            hp_drop(c, current);
        current = next;
    }
    return current;
}

static void run_forward(hp_ctx *c, hp_module *m, const operands *io) {
    if (m->forward_many) {
        ctx_note_callback(
            c, m->forward_many(c, m, io->inputs, io->input_count, io->outputs, io->output_count),
            "the forward function");
    } else if (io->input_count != 1 || io->output_count != 1) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the module has one input and one output, but is called with %" PRId64
                      " and %" PRId64,
                      io->input_count, io->output_count);
    } else {
        io->outputs[0] = (m->forward ? m->forward : call_children)(c, m, io->inputs[0]);
        if (!io->outputs[0])
            ctx_set_error(c, HP_ERROR_ARGUMENT, "the forward function returned NULL");
    }
}

static bool has_backward_hooks(const hp_module *m) {
    return m->hooks[HP_BEFORE_BACKWARD] || m->hooks[HP_AFTER_BACKWARD];
}

static void run_hooked(hp_ctx *c, hp_module *m, const operands *io) {
    if (io->input_count > HOOK_MAX_OPERANDS || io->output_count > HOOK_MAX_OPERANDS) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a module with hooks can have up to %d inputs and as many outputs",
                      HOOK_MAX_OPERANDS);
        return;
    }
    hp_tensor outputs[2 * HOOK_MAX_OPERANDS] = {0}; /* and after them the inputs */
    hp_tensor *inputs = outputs + io->output_count;
    for (int64_t i = 0; i < io->input_count; i++)
        inputs[i] = io->inputs[i];
    hooks_run(c, m->hooks[HP_BEFORE_FORWARD], inputs, io->input_count, io->input_count, NULL);
    bool is_gated = has_backward_hooks(m) && c->mode.grad_enabled;
    hooked_call *gated = is_gated ? backward_hooks_enter(c, m, inputs, (int)io->input_count) : NULL;
    ctx_mode before = c->mode;
    if (ctx_ok(c))
        run_forward(c, m, &(operands){inputs, io->input_count, outputs, io->output_count});
    c->mode = before;
    hooks_run(c, m->hooks[HP_AFTER_FORWARD], outputs, io->output_count + io->input_count,
              io->output_count, NULL);
    backward_hooks_leave(c, gated, outputs, (int)io->output_count);
    for (int64_t i = 0; i < io->output_count; i++)
        io->outputs[i] = outputs[i];
}

static void call(hp_ctx *c, hp_module *m, const operands *io) {
    for (int64_t i = 0; i < io->output_count; i++)
        io->outputs[i] = ctx_ok(c) ? NULL : POISON;
    if (!ctx_ok(c))
        return;
    ctx_mode outer = c->mode;
    c->mode.site = m->site;
    if (m->precision != HP_NO_DTYPE)
        c->mode.lowers_precision = m->precision == HP_BFLOAT16;
    scope opened = scope_open(c);
    if (m->hooks[HP_BEFORE_FORWARD] || m->hooks[HP_AFTER_FORWARD] || has_backward_hooks(m))
        run_hooked(c, m, io);
    else
        run_forward(c, m, io);
    scope_close_with(c, opened, io->outputs, io->output_count);
    c->mode = outer;
}

hp_tensor hp_call(hp_ctx *c, hp_module *m, const char *path, hp_tensor x) {
    hp_tensor result;
    call(c, hp_module_child(c, m, path), &(operands){&x, 1, &result, 1});
    return result;
}

hp_status hp_call_many(hp_ctx *c, hp_module *m, const char *path, const hp_tensor *inputs,
                       int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    if (input_count < 0 || output_count < 0 || (input_count > 0 && !inputs) ||
        (output_count > 0 && !outputs))
        return hp_fail(c, HP_ERROR_ARGUMENT,
                       "a module's inputs or outputs are NULL, or have a negative count");
    if (inputs == outputs && output_count > 0)
        return hp_fail(c, HP_ERROR_ARGUMENT,
                       "a module's inputs and outputs must be separate arrays");
    call(c, hp_module_child(c, m, path), &(operands){inputs, input_count, outputs, output_count});
    return hp_check(c);
}
