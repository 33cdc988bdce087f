/* Opens and closes a context's GPUs. */
#include "device/gpu.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files/file.h"
#include "device/self_test.h"
#include "device/signal_guard.h"
#include "device/state.h"
#include "runtime/environment.h"

static const gpu_driver *const DRIVERS[] = {&cuda_driver, &opencl_driver};

/* A GPU and its state are one allocation. */
typedef struct whole_gpu {
    gpu shown;
    gpu_state state;
} whole_gpu;

const gpu_driver *gpu_driver_at(int index) {
    return index >= 0 && index < (int)COUNT_OF(DRIVERS) ? DRIVERS[index] : NULL;
}

/* ---- The device table ---- */

static void *allocate(hp_ctx *c, const device *self, size_t header_bytes, size_t bytes,
                      void **data) {
    void *header = memory_allocate(c, header_bytes);
    *data = header ? gpu_allocate(c, self->gpu, bytes) : NULL;
    if (*data)
        return header;
    memory_free(c, header);
    return NULL;
}

static void release(hp_ctx *c, const device *self, void *data, size_t bytes) {
    (void)c;
    (void)bytes;
    gpu_free(self->gpu, data);
}

/* ---- Opening and closing ---- */

static gpu *create(const gpu_driver *driver, int index) {
    whole_gpu *whole = calloc(1, sizeof *whole);
    if (!whole)
        return NULL;
    whole->state.name = phrase_format("%s:%d", driver->name, index);
    whole->state.opened_by = getpid();
    whole->shown = (gpu){.device = {.name = whole->state.name.text,
                                    .gpu = &whole->shown,
                                    .allocate = allocate,
                                    .release = release},
                         .driver = driver,
                         .index = index,
                         .state = &whole->state};
    return &whole->shown;
}

static void destroy(gpu *g) {
    if (g->stream) {
        gpu_drain(g);
        gpu_modules_destroy(g);
        gpu_pinned_destroy(g);
        gpu_allocator_destroy(g);
        g->driver->close(g->stream);
    }
    free(g->state->fault_file);
    free(g);
}

static bool open_stream(gpu *g, failure *why) {
    const char *fault_file = environment_text("HP_DEVICE_FAULT_FILE");
    if (fault_file && path_exists(fault_file))
        return FAIL(why, "the file that HP_DEVICE_FAULT_FILE names exists");
    if (fault_file)
        g->state->fault_file = strdup(fault_file);
    if (fault_file && !g->state->fault_file)
        return FAIL(why, "out of memory on the host");
    int count = 0;
    if (!g->driver->count(&count, why))
        return false;
    if (g->index < 0 || g->index >= count)
        return FAIL(why, "this host has %d %s device%s", count, g->driver->name,
                    count == 1 ? "" : "s");
    gpu_stream *stream = NULL;
    if (!g->driver->describe(g->index, &g->properties, why) ||
        !g->driver->open(g->index, &stream, why))
        return false;
    g->stream = stream;
    return true;
}

static bool start(hp_ctx *c, gpu *g) {
    failure why;
    signal_guard guard;
    signal_guard_begin(&guard);
    bool is_open = open_stream(g, &why);
    signal_guard_end(&guard);
    if (!is_open)
        return CTX_FAIL(c, HP_ERROR_DEVICE, "cannot open %s: %s", g->device.name, why.text);
    if (!gpu_allocator_init(c, g) || !gpu_self_test(c, g))
        return false;
    /* The counts are of the user's work. */
    g->counters = (gpu_counters){0};
    g->memory.peak_bytes = 0;
    return true;
}

gpu *gpu_open(hp_ctx *c, const gpu_driver *driver, int index) {
    gpu **link = &c->devices->first_gpu;
    for (; *link; link = &(*link)->next)
        if ((*link)->driver == driver && (*link)->index == index)
            return *link;
    gpu *made = create(driver, index);
    if (!made)
        gpu_fail_for_host_memory(c);
    else if (start(c, made))
        *link = made;
    else
        destroy(made);
    return *link;
}

bool gpu_any_is_inherited(const hp_ctx *c) {
    const gpu *first = c->devices->first_gpu;
    return first && first->state->opened_by != getpid();
}

void gpu_close_all(hp_ctx *c) {
    for (gpu *g = c->devices->first_gpu, *next; g; g = next) {
        next = g->next;
        destroy(g);
    }
    *c->devices = (devices_context){0};
}
