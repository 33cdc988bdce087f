/* The `meta` device: it allocates nothing, and counts the bytes that were asked for. */
#include "device/device.h"
#include "runtime/arena_sketch.h"

/* All the data that a storage on meta has: where it lies in a sketch of the arena. */
typedef struct sketched_block {
    arena_span span;
    int64_t sketch_number; /* 0 if it lies in none */
} sketched_block;

static sketched_block sketch_block(allocator *counts, size_t bytes) {
    if (!counts->sketch || bytes <= (size_t)MEMORY_SMALL_STEP * MEMORY_SMALL_CLASSES)
        return (sketched_block){0};
    return (sketched_block){.span = arena_sketch_place(counts->sketch, bytes),
                            .sketch_number = counts->sketches_begun};
}

static void *allocate(hp_ctx *c, const device *self, size_t header_bytes, size_t bytes,
                      void **data) {
    (void)self;
    allocator *counts = &c->memory;
    *data = NULL;
    if (bytes > INT64_MAX - counts->meta_bytes) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the meta tensors are too large to count their bytes");
        return NULL;
    }
    size_t offset = (size_t)round_up((int64_t)header_bytes, _Alignof(sketched_block));
    char *header = memory_allocate(c, offset + sizeof(sketched_block));
    if (!header)
        return NULL;
    *data = header + offset;
    *(sketched_block *)*data = sketch_block(counts, bytes);
    counts->meta_bytes += bytes;
    if (counts->meta_bytes > counts->meta_peak_bytes)
        counts->meta_peak_bytes = counts->meta_bytes;
    return header;
}

static void release(hp_ctx *c, const device *self, void *data, size_t bytes) {
    (void)self;
    allocator *counts = &c->memory;
    const sketched_block *block = data;
    if (counts->sketch && block->sketch_number == counts->sketches_begun)
        arena_sketch_free(counts->sketch, block->span);
    counts->meta_bytes -= bytes;
}

const device meta_device = {.name = "meta", .allocate = allocate, .release = release};
