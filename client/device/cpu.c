/* The `cpu` device: memory from the context's allocator, right behind its header. */
#include <stdalign.h>

#include "device/device.h"

enum { CACHE_LINE_BYTES = 64, SMALLEST_LARGE_BYTES = 1024 };

/* The data keeps the block's alignment: for any C type, and if it is large, to a cache line. */
static void *allocate(hp_ctx *c, const device *self, size_t header_bytes, size_t bytes,
                      void **data) {
    (void)self;
    size_t alignment = bytes < SMALLEST_LARGE_BYTES ? alignof(max_align_t) : CACHE_LINE_BYTES;
    size_t offset = (header_bytes + alignment - 1) & ~(alignment - 1);
    char *header = memory_allocate(c, offset + bytes);
    *data = header ? header + offset : NULL;
    return header;
}

/* The data goes with its header. */
static void release(hp_ctx *c, const device *self, void *data, size_t bytes) {
    (void)self;
    (void)c;
    (void)data;
    (void)bytes;
}

const device cpu_device = {
    .name = "cpu", .has_host_memory = true, .allocate = allocate, .release = release};
