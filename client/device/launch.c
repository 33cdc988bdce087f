/* Launches kernels, and loads each variant of a source when it is first needed: from the cache on
 * disk, or else by compiling it. */
#include "device/launch.h"

#include <stdlib.h>
#include <string.h>

#include "device/kernel_cache.h"
#include "device/sources.h"
#include "device/state.h"

typedef struct loaded_kernel {
    struct loaded_kernel *next;
    gpu_function *function;
    phrase name;
} loaded_kernel;

typedef struct loaded_module {
    struct loaded_module *next;
    gpu_module *module;
    loaded_kernel *kernels;
    phrase source;
    phrase variant;
} loaded_module;

/* A binary that the driver will not take, as after an upgrade, is compiled anew. */
static gpu_status load_text(gpu *g, const char *name, const char *text, gpu_module **out,
                            failure *why) {
    file_path cached = kernel_cache_path(g->driver->compiler(g->stream).text, text);
    gpu_binary binary = {0};
    if (kernel_cache_read(cached.text, &binary)) {
        gpu_status loaded = g->driver->load(g->stream, binary, out, why);
        free(binary.data);
        g->counters.modules_from_cache += loaded == GPU_OK;
        if (loaded != GPU_REFUSED)
            return loaded;
        binary = (gpu_binary){0};
    }
    gpu_status built = g->driver->build(g->stream, name, text, out, &binary, why);
    g->counters.modules_built += built == GPU_OK;
    if (built == GPU_OK && binary.bytes > 0)
        kernel_cache_write(cached.text, binary);
    free(binary.data);
    return built;
}

static gpu_status load_source(gpu *g, const gpu_kernel *kernel, const char *variant,
                              gpu_module **out, failure *why) {
    const gpu_source given = {.path = kernel->source, .text = kernel->text};
    const gpu_source *source = kernel->text ? &given : gpu_source_find(kernel->source);
    if (!source) {
        failure_format(why, "%s is not embedded in the library", kernel->source);
        return GPU_REFUSED;
    }
    char *text = gpu_source_expand(source, variant, why);
    gpu_status status = text ? load_text(g, source->path, text, out, why) : GPU_REFUSED;
    free(text);
    return status;
}

static gpu_status fail_for_host_memory(failure *why) {
    failure_format(why, "the host has none for a kernel");
    return GPU_OUT_OF_MEMORY;
}

static gpu_status find_module(gpu *g, const gpu_kernel *kernel, loaded_module **out, failure *why) {
    const char *variant = kernel->variant ? kernel->variant : "";
    for (*out = g->state->modules; *out; *out = (*out)->next)
        if (strcmp((*out)->source.text, kernel->source) == 0 &&
            strcmp((*out)->variant.text, variant) == 0)
            return GPU_OK;
    gpu_module *module = NULL;
    gpu_status status = load_source(g, kernel, variant, &module, why);
    if (status != GPU_OK)
        return status;
    *out = malloc(sizeof **out);
    if (!*out) {
        g->driver->unload(g->stream, module);
        return fail_for_host_memory(why);
    }
    **out = (loaded_module){.next = g->state->modules,
                            .module = module,
                            .source = phrase_format("%s", kernel->source),
                            .variant = phrase_format("%s", variant)};
    g->state->modules = *out;
    return GPU_OK;
}

static gpu_status find_function(gpu *g, const gpu_kernel *kernel, gpu_function **out,
                                failure *why) {
    loaded_module *in = NULL;
    gpu_status status = find_module(g, kernel, &in, why);
    if (status != GPU_OK)
        return status;
    for (const loaded_kernel *known = in->kernels; known; known = known->next) {
        if (strcmp(known->name.text, kernel->name) == 0) {
            *out = known->function;
            return GPU_OK;
        }
    }
    status = g->driver->find(g->stream, in->module, kernel->name, out, why);
    if (status != GPU_OK)
        return status;
    loaded_kernel *made = malloc(sizeof *made);
    if (!made)
        return fail_for_host_memory(why);
    *made = (loaded_kernel){
        .next = in->kernels, .function = *out, .name = phrase_format("%s", kernel->name)};
    in->kernels = made;
    return GPU_OK;
}

/* OpenCL keeps to CUDA's limits too, so that a test on either finds what would fail on both. */
static bool check_launch(hp_ctx *c, const char *name, gpu_grid grid, int threads, int count) {
    if (grid.x > INT32_MAX || grid.y > GPU_MAX_GRID_YZ || grid.z > GPU_MAX_GRID_YZ)
        return REJECT(
            c,
            "the operands are too large for the kernel %s: it would take %lld x %lld x %lld blocks",
            name, (long long)grid.x, (long long)grid.y, (long long)grid.z);
    if (threads < 1 || threads > GPU_MAX_THREADS || count > GPU_MAX_ARGUMENTS)
        return REJECT(c, "the kernel %s has %d threads and %d arguments, but may have %d and %d",
                      name, threads, count, GPU_MAX_THREADS, GPU_MAX_ARGUMENTS);
    return true;
}

/* Kernels' code and cuBLAS take device memory from the driver when they are first used, and by then
 * the allocator may have cached all that there is. Returns whether to try once more. */
static bool makes_room_after(hp_ctx *c, gpu *g, gpu_status status) {
    return status == GPU_OUT_OF_MEMORY && gpu_empty_cache(c, g);
}

static gpu_status find_and_launch(gpu *g, const gpu_kernel *kernel, gpu_grid grid, int threads,
                                  const gpu_argument *arguments, int count, failure *why) {
    gpu_function *function = NULL;
    gpu_status status = find_function(g, kernel, &function, why);
    if (status != GPU_OK)
        return status;
    g->counters.launches++;
    status = g->driver->launch(g->stream, function, grid, threads, arguments, count, why);
    if (status != GPU_OK)
        text_append(why->text, sizeof why->text, ", at the kernel %s", kernel->name);
    return status;
}

bool gpu_launch(hp_ctx *c, const gpu_kernel *kernel, gpu_grid grid, int threads,
                const gpu_argument *arguments, int count) {
    if (!ctx_ok(c) || grid.x <= 0 || grid.y <= 0 || grid.z <= 0)
        return ctx_ok(c);
    gpu *g = gpu_current(c);
    if (!g)
        return CTX_FAIL(c, HP_ERROR_STATE, "no GPU is current for the kernel %s", kernel->name);
    if (!gpu_require_working(c, g) || !check_launch(c, kernel->name, grid, threads, count))
        return false;
    failure why;
    gpu_status status = find_and_launch(g, kernel, grid, threads, arguments, count, &why);
    if (makes_room_after(c, g, status))
        status = find_and_launch(g, kernel, grid, threads, arguments, count, &why);
    return gpu_check(c, g, status, &why);
}

bool gpu_multiply(hp_ctx *c, const gpu_product *product) {
    gpu *g = gpu_current(c);
    if (!ctx_ok(c) || !gpu_require_working(c, g))
        return false;
    g->counters.launches++;
    failure why;
    gpu_status status = g->driver->multiply(g->stream, product, &why);
    if (makes_room_after(c, g, status))
        status = g->driver->multiply(g->stream, product, &why);
    return gpu_check(c, g, status, &why);
}

void gpu_modules_destroy(gpu *g) {
    while (g->state->modules) {
        loaded_module *m = g->state->modules;
        g->state->modules = m->next;
        for (loaded_kernel *k = m->kernels, *next; k; k = next) {
            next = k->next;
            free(k);
        }
        g->driver->unload(g->stream, m->module);
        free(m);
    }
}
