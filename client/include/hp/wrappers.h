/* Applies recompute (activation checkpointing) and swap (activation offload) from outside a model.
 * A wrapped module is still the same module: its parameters, paths, state and hooks stay as they
 * were, and its own hooks run outside the wrapper.
 *
 * A pattern is matched against the paths below `m` as by fnmatch(3), and what lies inside a match
 * is left alone, so "blocks.*" wraps each block once. NULL means `m` itself. It is an error if
 * nothing matches. */
#pragma once

#include "hp/module.h"
#include "hp/recompute.h"

/* As hp_call_many, but recomputed. The module has to outlast the backward. */
HP_API hp_status hp_call_recomputed(hp_ctx *c, hp_module *m, const char *path,
                                    const hp_tensor *inputs, int64_t input_count,
                                    hp_tensor *outputs, int64_t output_count,
                                    const hp_recompute_options *options);

/* Takes the place of hp_recompute, on every forward, in a scope of its own. `block` is the
 * unwrapped forward. It can be called, passed to hp_recompute or hp_swap, or copied and used for as
 * long as the wrapped module or function lasts. */
typedef hp_status (*hp_wrapper_function)(hp_ctx *c, void *payload, const hp_callback *block,
                                         const hp_tensor *inputs, int64_t input_count,
                                         hp_tensor *outputs, int64_t output_count);

typedef struct hp_wrapper_options {
    uint64_t size;
    const hp_recompute_options *recompute;
    /* Instead of `recompute`, a function of the caller's own, with its own options as the
     * payload. */
    hp_wrapper_function function;
    void *payload;
    hp_destructor destroy;
} hp_wrapper_options;

/* Puts the recompute wrapper on the modules that match. It replaces an earlier one. */
HP_API hp_status hp_recompute_wrap(hp_ctx *c, hp_module *m, const char *pattern,
                                   const hp_wrapper_options *options);

/* Puts the swap wrapper on the modules that match. It goes around a recompute wrapper, and swaps
 * what that one keeps. */
HP_API hp_status hp_swap_wrap(hp_ctx *c, hp_module *m, const char *pattern);

/* Takes the recompute and swap wrappers off the modules that match. */
HP_API hp_status hp_module_unwrap(hp_ctx *c, hp_module *m, const char *pattern);

/* Replace *function with a wrapped one, which takes over its payload. Call the new `destroy` before
 * the context's end, or give the callback to something that does. After an error *function is
 * empty. */
HP_API hp_status hp_recompute_wrap_function(hp_ctx *c, hp_callback *function,
                                            const hp_wrapper_options *options);
HP_API hp_status hp_swap_wrap_function(hp_ctx *c, hp_callback *function);
