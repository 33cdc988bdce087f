/* Turns a driver's failures into errors, and keeps track of whether a GPU is lost. */
#include <sched.h>
#include <string.h>

#include "common/files/file.h"
#include "device/state.h"
#include "runtime/environment.h"

const char *gpu_loss(const gpu *g) {
    return atomic_load(&g->state->is_lost) ? g->state->loss.text : NULL;
}

gpu *gpu_find_lost(const hp_ctx *c) {
    gpu *g = c->devices->first_gpu;
    while (g && !gpu_is_lost(g))
        g = g->next;
    return g;
}

/* The first reason is kept, as the later ones follow from it. */
void gpu_abandon(gpu *g, const char *reason) {
    gpu_state *state = g->state;
    if (!atomic_exchange(&state->is_loss_claimed, true)) {
        failure_format(&state->loss, "the device %s is lost: %s", g->device.name, reason);
        atomic_store(&state->is_lost, true);
    }
    while (!atomic_load(&state->is_lost))
        sched_yield();
}

bool gpu_note_status(gpu *g, gpu_status status, const failure *why) {
    if (status == GPU_LOST)
        gpu_abandon(g, why->text);
    return status == GPU_OK;
}

void gpu_poll_fault_file(gpu *g) {
    if (g->state->fault_file && path_exists(g->state->fault_file))
        gpu_abandon(g, "the file that HP_DEVICE_FAULT_FILE names exists");
}

bool gpu_require_working(hp_ctx *c, gpu *g) {
    return !gpu_is_lost(g) || CTX_FAIL(c, HP_ERROR_DEVICE, "%s", gpu_loss(g));
}

bool gpu_check(hp_ctx *c, gpu *g, gpu_status status, const failure *why) {
    if (gpu_note_status(g, status, why))
        return true;
    if (status == GPU_LOST)
        return gpu_require_working(c, g);
    if (status == GPU_OUT_OF_MEMORY)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory on %s: %s", g->device.name, why->text);
    return CTX_FAIL(c, HP_ERROR_STATE, "%s: %s", g->device.name, why->text);
}

bool gpu_fail_for_host_memory(hp_ctx *c) {
    return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory on the host");
}

void gpu_note_host_op(hp_ctx *c, gpu *g, const char *op_name) {
    g->counters.host_ops++;
    const char *level = environment_text("HP_LOG");
    if (level && strcmp(level, "debug") == 0)
        ctx_warn(c, "%s has no kernel for this call on %s, so it runs on the host (%lld so far)",
                 op_name, g->device.name, (long long)g->counters.host_ops);
}
