/* Creates and destroys contexts. A context is one block of memory with a part for each layer, so
 * this file stands above them all. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "autograd/context.h"
#include "comm/context.h"
#include "device/gpu.h"
#include "kernels/context.h"
#include "kernels/nn/rope.h"
#include "models/context.h"
#include "nn/context.h"
#include "parallel/context.h"
#include "runtime/context.h"
#include "runtime/environment.h"
#include "tensor/context.h"

typedef struct whole_context {
    hp_ctx runtime;
    devices_context devices;
    kernels_context kernels;
    comm_context comm;
    tensor_context tensor;
    autograd_context autograd;
    nn_context nn;
    parallel_context parallel;
    models_context models;
} whole_context;

static const char *own_device_name(const hp_ctx_options *options) {
    bool asks_environment = options->device && strcmp(options->device, "env") == 0;
    return asks_environment ? environment_text("HP_DEVICE") : options->device;
}

/* A launcher allows the CPU to a worker that it starts again, whose GPU may be gone. */
static void fall_back_to_cpu(hp_ctx *c) {
    failure cause = c->error;
    hp_error_clear(c);
    ctx_warn(c, "%s; this worker takes the CPU, as HP_DEVICE_FALLBACK allows", cause.text);
}

/* After an error the context's own device is the CPU. */
static void choose_device(hp_ctx *c) {
    if (c->options.math != HP_MATH_EXACT && c->options.math != HP_MATH_FAST)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "math must be an hp_math, not %lld",
                      (long long)c->options.math);
    int64_t may_fall_back = 0;
    environment_integer(c, "HP_DEVICE_FALLBACK", 0, 1, &may_fall_back);
    const device *own;
    if (device_parse(c, own_device_name(&c->options), &own) && own == &meta_device)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a context's own device cannot be meta; use hp_init_on_device_begin");
    if (may_fall_back && c->status == HP_ERROR_DEVICE)
        fall_back_to_cpu(c);
    c->tensor->device = ctx_ok(c) ? own : &cpu_device;
    c->mode.default_device = c->tensor->device;
}

hp_status hp_ctx_create(const hp_ctx_options *options, hp_ctx **out) {
    if (!out)
        return HP_ERROR_ARGUMENT;
    whole_context *whole = calloc(1, sizeof *whole);
    *out = whole ? &whole->runtime : NULL;
    if (!whole)
        return HP_ERROR_MEMORY;
    hp_ctx *c = &whole->runtime;
    c->devices = &whole->devices;
    c->kernels = &whole->kernels;
    c->comm = &whole->comm;
    c->tensor = &whole->tensor;
    c->autograd = &whole->autograd;
    c->nn = &whole->nn;
    c->parallel = &whole->parallel;
    c->models = &whole->models;
    ctx_init(c, options);
    choose_device(c);
    return c->status;
}

void hp_ctx_destroy(hp_ctx *c) {
    /* A forked child has neither the worker's threads nor its shared memory or GPUs to end. */
    if (!c || (c->comm->joined_by != 0 && c->comm->joined_by != getpid()) ||
        gpu_any_is_inherited(c))
        return;
    object_disown_all(c);
    scope_destroy_all(c);
    object_release(c, c->comm->meshes);
    rope_cache_destroy(&c->kernels->rope);
    gpu_close_all(c);
    ctx_destroy(c);
    free(c);
}
