/* The `meta` device: it allocates nothing, and counts the bytes that were asked for. */
#include "device/device.h"

static void *allocate(hp_ctx *c, size_t header_bytes, size_t bytes, void **data) {
    allocator *counts = &c->memory;
    *data = NULL;
    if (bytes > INT64_MAX - counts->meta_bytes) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the meta tensors are too large to count their bytes");
        return NULL;
    }
    void *header = memory_allocate(c, header_bytes);
    if (header)
        counts->meta_bytes += bytes;
    if (counts->meta_bytes > counts->meta_peak_bytes)
        counts->meta_peak_bytes = counts->meta_bytes;
    return header;
}

static void release(hp_ctx *c, void *data, size_t bytes) {
    (void)data;
    c->memory.meta_bytes -= bytes;
}

const device meta_device = {.name = "meta", .allocate = allocate, .release = release};
