/* Allocates, copies and clears memory on the current GPU or on the host. */
#include "kernels/buffers.h"

#include <string.h>

#include "device/launch.h"
#include "runtime/context.h"
#include "runtime/grain.h"

void *kernel_allocate(hp_ctx *c, size_t bytes) {
    return gpu_current(c) ? gpu_scratch(c, bytes) : memory_allocate(c, bytes > 0 ? bytes : 1);
}

void kernel_free(hp_ctx *c, void *memory) {
    if (gpu_current(c))
        gpu_scratch_free(c, memory);
    else
        memory_free(c, memory);
}

void kernel_upload(hp_ctx *c, void *to, const void *host, size_t bytes) {
    if (ctx_ok(c) && gpu_current(c))
        gpu_upload(c, gpu_current(c), to, host, bytes);
    else if (ctx_ok(c))
        memcpy(to, host, bytes);
}

void kernel_download(hp_ctx *c, void *host, const void *from, size_t bytes) {
    if (ctx_ok(c) && gpu_current(c))
        gpu_download(c, gpu_current(c), host, from, bytes);
    else if (ctx_ok(c))
        memcpy(host, from, bytes);
}

void kernel_copy(hp_ctx *c, void *to, const void *from, size_t bytes) {
    if (ctx_ok(c) && gpu_current(c))
        gpu_copy(c, gpu_current(c), to, from, bytes);
    else if (ctx_ok(c))
        memcpy(to, from, bytes);
}

static void zero_bytes(const void *arguments, piece bytes) {
    char *to = *(void *const *)arguments;
    memset(to + bytes.begin, 0, (size_t)(bytes.end - bytes.begin));
}

void kernel_zero(hp_ctx *c, void *to, size_t bytes) {
    int64_t word = sizeof(float);
    if (ctx_ok(c) && gpu_current(c))
        gpu_zero(c, gpu_current(c), to, bytes);
    else if (ctx_ok(c))
        pool_for(c, zero_bytes, &to, (int64_t)bytes, word * grain_spread((int64_t)bytes / word, 1));
}
