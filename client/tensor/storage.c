/* Creates and frees storage, on any device. */
#include "tensor/storage.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    storage *self = object_pointer;
    if (self->weak_reference)
        *self->weak_reference = NULL;
    object_release(c, self->unshard_hook);
    object_release(c, self->owner);
    self->device->release(c, self->device, self->data, self->bytes);
}

storage *storage_create(hp_ctx *c, size_t bytes, const device *where) {
    if (where == &meta_device && c->tensor->is_off_stage)
        bytes = 0; /* it stands for another worker's memory */
    void *data;
    storage *made = where->allocate(c, where, sizeof *made, bytes, &data);
    if (!made)
        return NULL;
    /* Field by field: for an initializer gcc clears the struct with `rep stos`, which costs a small
     * op 4% of its time. */
    made->base = (object){.references = 1, .finalize = finalize};
    made->device = where;
    made->data = data;
    made->bytes = bytes;
    made->serial = ++c->tensor->storages_made;
    made->origin = 0;
    made->weak_reference = NULL;
    made->unshard_hook = NULL;
    made->owner = NULL;
    made->compact = (compact_form){0};
    made->version = 0;
    made->is_foreign = false;
    made->is_parameter = false;
    made->is_uninitialized = false;
    return made;
}

void *storage_refuse_host_data(hp_ctx *c, const storage *self) {
    ctx_set_error(c, HP_ERROR_STATE, "a tensor on the %s device has no data in host memory",
                  self->device->name);
    return NULL;
}
