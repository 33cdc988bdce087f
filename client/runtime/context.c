/* Sets up and frees the runtime's part of a context, and reports on its memory. */
#include "runtime/context.h"

#include "runtime/cpus.h"
#include "runtime/environment.h"
#include "runtime/sized.h"

const char *hp_version(void) {
    return HP_VERSION;
}

static void choose_threads(hp_ctx *c) {
    int64_t *threads = &c->options.threads;
    if (*threads < 0 || *threads > POOL_MAX_THREADS)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a context can have 1 to %d threads, not %lld",
                      POOL_MAX_THREADS, (long long)*threads);
    if (*threads == 0)
        environment_integer(c, "HP_THREADS", 1, POOL_MAX_THREADS, threads);
    if (ctx_ok(c))
        pool_resize(c, *threads > 0 ? *threads : cpus_share(cpus_discover(), 1, 1));
}

/* The default is /var/tmp, as /tmp is often kept in memory. */
static void choose_swap_folder(hp_ctx *c) {
    const char *folder =
        c->options.swap_folder ? c->options.swap_folder : environment_text("HP_SWAP_DIR");
    c->swap_folder = memory_copy_text(c, folder ? folder : "/var/tmp");
}

void ctx_init(hp_ctx *c, const hp_ctx_options *options) {
    c->rank = -1;
    pool_init(&c->pool);
    scope_init(&c->handles);
    SIZED_READ(c, &c->options, options, "hp_ctx_options");
    c->root_path = module_path_create(c, NULL, NULL);
    c->mode = (ctx_mode){.path = c->root_path, .grad_enabled = true};
    hp_ctx_set_seed(c, c->options.seed);
    choose_swap_folder(c);
    choose_threads(c);
}

void ctx_destroy(hp_ctx *c) {
    object_release(c, c->root_path);
    memory_free(c, c->swap_folder);
    pool_destroy(&c->pool);
    memory_destroy(&c->memory);
    if (c->options.warn_destroy)
        c->options.warn_destroy(c->options.warn_payload);
}

int64_t hp_ctx_threads(hp_ctx *c) {
    return c ? c->pool.threads : 0;
}

hp_status hp_ctx_memory(hp_ctx *c, hp_memory_usage *usage) {
    if (!ctx_require(c, usage, "hp_ctx_memory: usage"))
        return hp_check(c);
    hp_memory_usage now = {.bytes = (int64_t)c->memory.bytes,
                           .peak_bytes = (int64_t)c->memory.peak_bytes,
                           .system_requests = c->memory.system_requests,
                           .meta_bytes = (int64_t)c->memory.meta_bytes,
                           .meta_peak_bytes = (int64_t)c->memory.meta_peak_bytes};
    SIZED_WRITE(c, usage, &now, "hp_memory_usage");
    return c->status;
}
