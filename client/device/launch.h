/* Launches kernels on the current GPU. A kernel's source is compiled at its first launch.
 *
 *     static const gpu_kernel SCALE = {.source = "kernels/gpu/scale.cl", .name = "scale"};
 *     gpu_launch(c, &SCALE, gpu_grid_for(count, 256), 256,
 *                GPU_ARGUMENTS(gpu_buffer(out), gpu_buffer(x), gpu_f32(factor), gpu_i64(count)));
 *
 * device/dialect.cl shows the kernel's side. */
#pragma once

#include "device/gpu.h"

enum { GPU_MAX_THREADS = 256, GPU_MAX_GRID_YZ = 65535 };

/* Names a kernel. The texts need last only for the launch. */
typedef struct gpu_kernel {
    const char *source; /* its path in client/; or with `text`, a name of its own */
    const char *name;
    /* The macros to compile with, as in "TILE=64 FORMAT=1": one of the variants that the source
     * declares, in its order. NULL if it declares none. */
    const char *variant;
    const char *text; /* if it is not NULL, the source is this and not an embedded file */
} gpu_kernel;

/* Queues a kernel, with as many `threads` in a block as its KERNEL(...) says. A grid without blocks
 * does nothing. It waits only if the device is too full for the kernel's code. Returns ctx_ok. */
bool gpu_launch(hp_ctx *c, const gpu_kernel *kernel, gpu_grid grid, int threads,
                const gpu_argument *arguments, int count);

/* Queues a product on the current GPU, whose driver must have `multiply`. Returns ctx_ok. */
bool gpu_multiply(hp_ctx *c, const gpu_product *product);

/* Writes the last two arguments of gpu_launch. */
#define GPU_ARGUMENTS(...) \
    (const gpu_argument[]){__VA_ARGS__}, (int)COUNT_OF(((const gpu_argument[]){__VA_ARGS__}))

static inline gpu_grid gpu_grid_of(int64_t x, int64_t y, int64_t z) {
    return (gpu_grid){.x = x, .y = y, .z = z};
}

/* Enough blocks along x for `count` items. */
static inline gpu_grid gpu_grid_for(int64_t count, int64_t items_per_block) {
    return gpu_grid_of(divide_up(count, items_per_block), 1, 1);
}

/* For a BUFFER or READ_ONLY parameter: a device address, or NULL. */
static inline gpu_argument gpu_buffer(const void *address) {
    return (gpu_argument){.kind = GPU_BUFFER, .bytes = sizeof address, .as.address = address};
}

/* Also for a flag, as a kernel cannot take a bool. */
static inline gpu_argument gpu_i32(int32_t value) {
    return (gpu_argument){.kind = GPU_SCALAR, .bytes = sizeof value, .as.i32 = value};
}

static inline gpu_argument gpu_u32(uint32_t value) {
    return (gpu_argument){.kind = GPU_SCALAR, .bytes = sizeof value, .as.u32 = value};
}

static inline gpu_argument gpu_i64(int64_t value) {
    return (gpu_argument){.kind = GPU_SCALAR, .bytes = sizeof value, .as.i64 = value};
}

static inline gpu_argument gpu_u64(uint64_t value) {
    return (gpu_argument){.kind = GPU_SCALAR, .bytes = sizeof value, .as.u64 = value};
}

static inline gpu_argument gpu_f32(float value) {
    return (gpu_argument){.kind = GPU_SCALAR, .bytes = sizeof value, .as.f32 = value};
}

/* A struct, by value. It holds only floats and integers of fixed width: no pointer, bool or enum.
 * OpenCL promises 1,024 bytes for all of a kernel's arguments. */
#define GPU_STRUCT_OF(value) \
    ((gpu_argument){.kind = GPU_STRUCT, .bytes = sizeof(value), .as.address = &(value)})

/* Memory on the current GPU for the launches that follow. Free it as soon as they are queued. */
static inline void *gpu_scratch(hp_ctx *c, size_t bytes) {
    return gpu_allocate(c, gpu_current(c), bytes);
}

static inline void gpu_scratch_free(hp_ctx *c, void *address) {
    gpu_free(gpu_current(c), address);
}
