/* Devices: where a tensor's memory is. Each is a table of functions that a storage points to. */
#pragma once

#include "runtime/context.h"

typedef struct device {
    const char *name;
    bool has_host_memory; /* the CPU may read and write what `allocate` gives */
    struct gpu *gpu;      /* NULL for the CPU and meta */

    /* Gives a block of `header_bytes` from the context's allocator, for memory_free, and in `data`
     * the address of `bytes` uninitialized bytes on the device. A device with host memory puts both
     * in one block, which halves the allocations of a small op. NULL after an error. */
    void *(*allocate)(hp_ctx *c, const struct device *self, size_t header_bytes, size_t bytes,
                      void **data);

    /* Frees the data that `allocate` gave, before its header is freed. */
    void (*release)(hp_ctx *c, const struct device *self, void *data, size_t bytes);
} device;

extern const device cpu_device;

/* As in PyTorch, the meta device has sizes but no memory. It counts what the CPU would have to
 * allocate. */
extern const device meta_device;

/* The device of that name; the CPU for NULL. A GPU, such as "cuda" or "opencl:1", is opened if it
 * is not yet. After an error it gives the CPU too. Returns ctx_ok. */
bool device_parse(hp_ctx *c, const char *name, const device **out);
