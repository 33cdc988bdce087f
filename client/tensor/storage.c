/* Creates and frees storage, on any device. */
#include "tensor/storage.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    storage *self = object_pointer;
    if (self->weak_reference)
        *self->weak_reference = NULL;
    object_release(c, self->unshard_hook);
    self->device->release(c, self->data, self->bytes);
}

storage *storage_create(hp_ctx *c, size_t bytes, const device *where) {
    if (where == &meta_device && c->tensor->is_off_stage)
        bytes = 0; /* it stands for another worker's memory */
    void *data;
    storage *made = where->allocate(c, sizeof *made, bytes, &data);
    if (!made)
        return NULL;
    *made = (storage){
        .base = {.references = 1, .finalize = finalize},
        .device = where,
        .data = data,
        .bytes = bytes,
        .serial = ++c->tensor->storages_made,
    };
    return made;
}

void *storage_refuse_host_data(hp_ctx *c, const storage *self) {
    ctx_set_error(c, HP_ERROR_STATE, "a tensor on the %s device has no data in host memory",
                  self->device->name);
    return NULL;
}
