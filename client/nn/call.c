/* Calls a module, as nn.Module.__call__ does. From the outside in, a call passes through a scope of
 * its own, a parallel plan's forward hooks, the user's hooks, the offload and recompute wrappers,
 * and the forward function. */
#include <inttypes.h>

#include "device/context.h"
#include "nn/hooks.h"
#include "runtime/sized.h"

static void call(hp_ctx *c, hp_module *m, const block_operands *io);

/* The forward of a module that has none, as nn.Sequential. */
static hp_tensor call_children(hp_ctx *c, hp_module *m, hp_tensor x) {
    hp_tensor current = x;
    for (size_t i = 0; i < m->child_count; i++) {
        hp_tensor next;
        call(c, m->children[i], BLOCK_OPERANDS(&current, 1, &next, 1));
        if (i > 0)
            hp_drop(c, current);
        current = next;
    }
    return current;
}

static void run_forward(hp_ctx *c, hp_module *m, const block_operands *io) {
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

static hp_status forward_as_block(hp_ctx *c, void *m, const hp_tensor *inputs, int64_t input_count,
                                  hp_tensor *outputs, int64_t output_count) {
    run_forward(c, m, BLOCK_OPERANDS(inputs, input_count, outputs, output_count));
    return hp_check(c);
}

static hp_status call_as_block(hp_ctx *c, void *m, const hp_tensor *inputs, int64_t input_count,
                               hp_tensor *outputs, int64_t output_count) {
    call(c, m, BLOCK_OPERANDS(inputs, input_count, outputs, output_count));
    return hp_check(c);
}

/* The module's closure of that kind, borrowed. NULL after an error. */
static closure *block_of(hp_ctx *c, hp_module *m, block_kind kind) {
    hp_callback callback = {sizeof callback,
                            .function = kind == BLOCK_FORWARD ? forward_as_block : call_as_block,
                            .payload = m};
    if (m && !m->blocks[kind])
        m->blocks[kind] = closure_take(c, &callback, "the module");
    return m ? m->blocks[kind] : NULL;
}

static void run_with_wrappers(hp_ctx *c, hp_module *m, const block_operands *io) {
    bool offloads = m->offloads;
    save_destination outer = offloads ? offload_scope_begin(c) : c->mode.save_to;
    if (m->wrapper)
        wrapper_call(c, m->wrapper, block_of(c, m, BLOCK_FORWARD), io);
    else
        run_forward(c, m, io);
    if (offloads)
        offload_scope_end(c, outer);
}

static bool has_backward_hooks(const hp_module *m) {
    return m->hooks[HP_BEFORE_BACKWARD] || m->hooks[HP_AFTER_BACKWARD];
}

static bool can_have_hooks(const block_operands *io) {
    return io->input_count <= HOOK_MAX_OPERANDS && io->output_count <= HOOK_MAX_OPERANDS;
}

static void run_with_user_hooks(hp_ctx *c, hp_module *m, const block_operands *io) {
    if (!can_have_hooks(io)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a module with hooks can have up to %d inputs and as many outputs",
                      HOOK_MAX_OPERANDS);
        return;
    }
    hp_tensor outputs[2 * HOOK_MAX_OPERANDS] = {0}; /* the inputs follow the outputs */
    hp_tensor *inputs = outputs + io->output_count;
    for (int64_t i = 0; i < io->input_count; i++)
        inputs[i] = io->inputs[i];
    module_hooks_run_forward(c, m, HP_BEFORE_FORWARD, inputs, io->input_count, io->input_count);
    bool hooks_backward = has_backward_hooks(m) && c->mode.grad_enabled;
    hooked_call *hooked =
        hooks_backward ? module_hooks_wrap_inputs(c, m, inputs, (int)io->input_count) : NULL;
    ctx_mode before = c->mode;
    if (ctx_ok(c))
        run_with_wrappers(c, m, BLOCK_OPERANDS(inputs, io->input_count, outputs, io->output_count));
    c->mode = before;
    module_hooks_run_forward(c, m, HP_AFTER_FORWARD, outputs, io->output_count + io->input_count,
                             io->output_count);
    module_hooks_wrap_outputs(c, hooked, outputs, (int)io->output_count);
    for (int64_t i = 0; i < io->output_count; i++)
        io->outputs[i] = outputs[i];
}

static void run_plan_hook(hp_ctx *c, hp_module *m, forward_hook_kind kind,
                          const block_operands *io);

/* Runs the call inside the parallel plan's forward hooks from `kind` on. */
static void run_with_plan_hooks(hp_ctx *c, hp_module *m, forward_hook_kind kind,
                                const block_operands *io) {
    while (kind < FORWARD_HOOK_KINDS && !m->plan_hooks[kind].owner)
        kind++;
    if (kind < FORWARD_HOOK_KINDS)
        run_plan_hook(c, m, kind, io);
    else if (m->hooks[HP_BEFORE_FORWARD] || m->hooks[HP_AFTER_FORWARD] || has_backward_hooks(m) ||
             (ctx_is_recomputing(c) && can_have_hooks(io)))
        run_with_user_hooks(c, m, io);
    else
        run_with_wrappers(c, m, io);
}

static void run_plan_hook(hp_ctx *c, hp_module *m, forward_hook_kind kind,
                          const block_operands *io) {
    if (!can_have_hooks(io)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a module in a parallel plan can have up to %d inputs and as many outputs",
                      HOOK_MAX_OPERANDS);
        return;
    }
    const forward_hook *around = &m->plan_hooks[kind];
    hp_tensor inputs[HOOK_MAX_OPERANDS];
    for (int64_t i = 0; i < io->input_count; i++)
        inputs[i] = io->inputs[i];
    if (around->enter)
        around->enter(c, around->owner, inputs, io->input_count);
    if (ctx_ok(c))
        run_with_plan_hooks(c, m, kind + 1,
                            BLOCK_OPERANDS(inputs, io->input_count, io->outputs, io->output_count));
    if (around->leave)
        around->leave(c, around->owner, io->outputs, io->output_count);
}

/* A forward whose input is on a GPU makes its constants, such as positions and masks, there. */
static void follow_first_input(hp_ctx *c, const block_operands *io) {
    if (!c->devices->first_gpu || io->input_count == 0 || !io->inputs[0])
        return;
    const tensor *first = scope_resolve(c, io->inputs[0]);
    if (first && tensor_is_on_gpu(first))
        tensor_follow(c, first);
}

static void call(hp_ctx *c, hp_module *m, const block_operands *io) {
    for (int64_t i = 0; i < io->output_count; i++)
        io->outputs[i] = ctx_ok(c) ? NULL : POISON;
    if (!ctx_ok(c))
        return;
    ctx_mode outer = c->mode;
    c->mode.path = m->path;
    if (m->precision != HP_NO_DTYPE)
        c->mode.autocast_enabled = m->precision == HP_BFLOAT16;
    follow_first_input(c, io);
    scope opened = scope_open(c);
    run_with_plan_hooks(c, m, 0, io);
    scope_close_with(c, opened, io->outputs, io->output_count);
    c->mode = outer;
}

hp_tensor hp_call(hp_ctx *c, hp_module *m, const char *path, hp_tensor x) {
    hp_tensor result;
    call(c, hp_module_child(c, m, path), BLOCK_OPERANDS(&x, 1, &result, 1));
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
    call(c, hp_module_child(c, m, path),
         BLOCK_OPERANDS(inputs, input_count, outputs, output_count));
    return hp_check(c);
}

hp_status hp_call_recomputed(hp_ctx *c, hp_module *m, const char *path, const hp_tensor *inputs,
                             int64_t input_count, hp_tensor *outputs, int64_t output_count,
                             const hp_recompute_options *given) {
    hp_recompute_options options;
    SIZED_READ(c, &options, given, "hp_recompute_options");
    closure *block = block_of(c, hp_module_child(c, m, path), BLOCK_WHOLE_CALL);
    recompute_block(c, block, BLOCK_OPERANDS(inputs, input_count, outputs, output_count), &options);
    recompute_destroy_policy(&options);
    return hp_check(c);
}
