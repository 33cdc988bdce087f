/* Puts wrappers on the modules that a pattern matches. */
#include "nn/module.h"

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
        found.modules[i]->swaps = true;
    memory_free(c, found.modules);
    return hp_check(c);
}

hp_status hp_module_unwrap(hp_ctx *c, hp_module *m, const char *pattern) {
    module_matches found = module_match(c, m, pattern);
    for (size_t i = 0; i < found.count; i++) {
        found.modules[i]->swaps = false;
        module_set_wrapper(c, found.modules[i], NULL);
    }
    memory_free(c, found.modules);
    return hp_check(c);
}
