/* Applies activation checkpointing and activation offload from outside: to a function, or to the
 * modules that a pattern matches. */
#include "nn/wrapper.h"

#include "nn/module.h"
#include "runtime/sized.h"

struct wrapper {
    object base;
    hp_wrapper_options options;
    hp_recompute_options recompute;
};

static void destroy_payloads(hp_ctx *c, void *object_pointer) {
    (void)c;
    const wrapper *self = object_pointer;
    recompute_destroy_policy(&self->recompute);
    if (self->options.destroy)
        self->options.destroy(self->options.payload);
}

wrapper *wrapper_create(hp_ctx *c, const hp_wrapper_options *given) {
    wrapper read;
    SIZED_READ(c, &read.options, given, "hp_wrapper_options");
    SIZED_READ(c, &read.recompute, read.options.recompute, "hp_recompute_options");
    if (read.options.function && read.options.recompute)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a wrapper takes a function or recompute's options, not both");
    wrapper *self = ctx_ok(c) ? object_create(c, sizeof *self, destroy_payloads) : NULL;
    if (!self) {
        destroy_payloads(c, &read);
        return NULL;
    }
    self->options = read.options;
    self->recompute = read.recompute;
    return self;
}

typedef struct wrapper_invocation {
    const wrapper *around;
    hp_callback block;
} wrapper_invocation;

static hp_status call_users_function(hp_ctx *c, void *payload, const hp_tensor *inputs,
                                     int64_t input_count, hp_tensor *outputs,
                                     int64_t output_count) {
    const wrapper_invocation *call = payload;
    const hp_wrapper_options *user = &call->around->options;
    return user->function(c, user->payload, &call->block, inputs, input_count, outputs,
                          output_count);
}

void wrapper_call(hp_ctx *c, wrapper *self, closure *block, const block_operands *io) {
    object_retain(self); /* the block may replace its own wrapper */
    if (self->options.function)
        closure_call(c, call_users_function,
                     &(wrapper_invocation){.around = self, .block = closure_as_callback(block)},
                     "the wrapper's function", io->inputs, io->input_count, io->outputs,
                     io->output_count);
    else
        recompute_block(c, block, io, &self->recompute);
    object_release(c, self);
}

typedef struct wrapped_function {
    object base;
    hp_ctx *context;
    closure *block;
    wrapper *wrapper; /* NULL to offload */
} wrapped_function;

static void finalize_wrapped(hp_ctx *c, void *object_pointer) {
    wrapped_function *self = object_pointer;
    object_release(c, self->block);
    object_release(c, self->wrapper);
}

static void release_wrapped(void *self) {
    object_release(((wrapped_function *)self)->context, self);
}

static hp_status call_wrapped(hp_ctx *c, void *payload, const hp_tensor *inputs,
                              int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    const wrapped_function *self = payload;
    hp_callback block = closure_as_callback(self->block);
    if (c != self->context)
        return hp_fail(c, HP_ERROR_ARGUMENT, "the function was wrapped in another context");
    if (!self->wrapper)
        return hp_swap(c, &block, inputs, input_count, outputs, output_count);
    wrapper_call(c, self->wrapper, self->block,
                 BLOCK_OPERANDS(inputs, input_count, outputs, output_count));
    return hp_check(c);
}

/* Takes over the reference to `around`. */
static hp_status wrap_function(hp_ctx *c, hp_callback *function, wrapper *around) {
    closure *block = closure_take(c, function, "the callback to wrap");
    wrapped_function *self = block ? object_create(c, sizeof *self, finalize_wrapped) : NULL;
    hp_callback replacement = {0};
    if (self) {
        *self =
            (wrapped_function){.base = self->base, .context = c, .block = block, .wrapper = around};
        replacement =
            (hp_callback){.function = call_wrapped, .payload = self, .destroy = release_wrapped};
    } else {
        object_release(c, block);
        object_release(c, around);
    }
    SIZED_WRITE(c, function, &replacement, "hp_callback");
    return hp_check(c);
}

hp_status hp_recompute_wrap_function(hp_ctx *c, hp_callback *function,
                                     const hp_wrapper_options *options) {
    return wrap_function(c, function, wrapper_create(c, options));
}

hp_status hp_swap_wrap_function(hp_ctx *c, hp_callback *function) {
    return wrap_function(c, function, NULL);
}

hp_status hp_recompute_wrap(hp_ctx *c, hp_module *m, const char *pattern,
                            const hp_wrapper_options *options) {
    wrapper *shared = wrapper_create(c, options);
    module_matches found = module_match(c, m, pattern);
    for (size_t i = 0; i < found.count; i++)
        module_set_wrapper(c, found.modules[i], shared);
    memory_free(c, found.modules);
    object_release(c, shared);
    return hp_check(c);
}

hp_status hp_swap_wrap(hp_ctx *c, hp_module *m, const char *pattern) {
    module_matches found = module_match(c, m, pattern);
    for (size_t i = 0; i < found.count; i++)
        found.modules[i]->offloads = true;
    memory_free(c, found.modules);
    return hp_check(c);
}

hp_status hp_module_unwrap(hp_ctx *c, hp_module *m, const char *pattern) {
    module_matches found = module_match(c, m, pattern);
    for (size_t i = 0; i < found.count; i++) {
        found.modules[i]->offloads = false;
        module_set_wrapper(c, found.modules[i], NULL);
    }
    memory_free(c, found.modules);
    return hp_check(c);
}
