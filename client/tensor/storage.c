/* Creates storage, and counts what meta storage would take. */
#include "tensor/storage.h"

#include <string.h>

#include "hp/tensor.h"

/* The data follows its storage's struct in one block, at a distance that keeps the alignment: for
 * any type, and if it is large, to a cache line. */
enum { SMALL_DATA_OFFSET = 80, LARGE_DATA_OFFSET = 128, SMALLEST_LARGE = 1024 };
_Static_assert(sizeof(storage) <= SMALL_DATA_OFFSET, "the data would overlap its storage");

static const char *const DEVICE_NAMES[] = {[DEVICE_CPU] = "cpu", [DEVICE_META] = "meta"};

static void finalize(hp_ctx *c, void *object_pointer) {
    storage *self = object_pointer;
    if (self->watcher)
        *self->watcher = NULL;
    object_release(c, self->lender);
    if (self->is_meta)
        c->memory.meta_bytes -= self->bytes;
}

storage *storage_create(hp_ctx *c, size_t bytes, device where) {
    bool is_meta = where == DEVICE_META;
    if (is_meta && c->is_off_stage)
        bytes = 0; /* it stands for another worker's memory */
    allocator *counts = &c->memory;
    if (is_meta && bytes > INT64_MAX - counts->meta_bytes) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the meta tensors are too large to count their bytes");
        return NULL;
    }
    size_t offset = bytes < SMALLEST_LARGE ? SMALL_DATA_OFFSET : LARGE_DATA_OFFSET;
    storage *made = memory_allocate(c, is_meta ? sizeof *made : offset + bytes);
    if (!made)
        return NULL;
    *made = (storage){
        .base = {.references = 1, .finalize = finalize},
        .data = is_meta ? NULL : (char *)made + offset,
        .bytes = bytes,
        .birth = ++c->storages_made,
        .is_meta = is_meta,
    };
    if (is_meta)
        counts->meta_bytes += bytes;
    if (counts->meta_bytes > counts->meta_peak_bytes)
        counts->meta_peak_bytes = counts->meta_bytes;
    return made;
}

bool device_parse(hp_ctx *c, const char *name, device *out) {
    const char *wanted = name ? name : device_name(DEVICE_CPU);
    for (*out = DEVICE_CPU; *out < COUNT_OF(DEVICE_NAMES); (*out)++)
        if (strcmp(wanted, DEVICE_NAMES[*out]) == 0)
            return ctx_ok(c);
    *out = DEVICE_CPU;
    return REJECT(c, "there is no device \"%s\"; those available are cpu and meta", wanted);
}

const char *device_name(device which) {
    return DEVICE_NAMES[which];
}
