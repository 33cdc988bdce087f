/* Creates, copies and frees storage, on any device. */
#include "tensor/storage.h"

#include <string.h>

#include "device/gpu.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    storage *self = object_pointer;
    if (self->weak_reference)
        *self->weak_reference = NULL;
    object_release(c, self->unshard_hook);
    object_release(c, self->owner);
    object_release(c, self->mirror);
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
    made->mirror = NULL;
    made->compact = (compact_form){0};
    made->version = 0;
    made->is_foreign = false;
    made->is_parameter = false;
    made->is_uninitialized = false;
    return made;
}

bool storage_download(hp_ctx *c, const storage *self, size_t offset, void *to, size_t bytes) {
    if (storage_is_on_gpu(self))
        return gpu_download(c, self->device->gpu, to, (char *)self->data + offset, bytes);
    const void *from = storage_host_data(c, self, (int64_t)offset);
    if (from && bytes > 0)
        memcpy(to, from, bytes);
    return self->device->has_host_memory;
}

bool storage_upload(hp_ctx *c, storage *self, size_t offset, const void *from, size_t bytes) {
    if (storage_is_on_gpu(self)) {
        storage_set_mirror(c, self, NULL);
        return gpu_upload(c, self->device->gpu, (char *)self->data + offset, from, bytes);
    }
    void *to = storage_host_data(c, self, (int64_t)offset);
    if (to && bytes > 0)
        memcpy(to, from, bytes);
    return self->device->has_host_memory;
}

/* Two GPUs exchange data through the host. */
static void copy_contents(hp_ctx *c, storage *to, const storage *from) {
    if (from->device->has_host_memory) {
        storage_upload(c, to, 0, from->data, from->bytes);
    } else if (to->device->has_host_memory) {
        storage_download(c, from, 0, to->data, from->bytes);
    } else {
        void *passing = memory_allocate(c, from->bytes);
        if (passing && storage_download(c, from, 0, passing, from->bytes))
            storage_upload(c, to, 0, passing, from->bytes);
        memory_free(c, passing);
    }
}

storage *storage_copy_to(hp_ctx *c, const storage *self, const device *where) {
    storage *copy = storage_create(c, self->bytes, where);
    if (!copy)
        return NULL;
    copy->compact = self->compact;
    copy_contents(c, copy, self);
    if (ctx_ok(c))
        return copy;
    object_release(c, copy);
    return NULL;
}

void storage_set_mirror(hp_ctx *c, storage *self, storage *mirror) {
    storage *replaced = self->mirror;
    self->mirror = object_retain(mirror);
    if (mirror)
        mirror->version = self->version;
    object_release(c, replaced);
}

void *storage_refuse_host_data(hp_ctx *c, const storage *self) {
    ctx_set_error(c, HP_ERROR_STATE, "a tensor on the %s device has no data in host memory%s",
                  self->device->name,
                  storage_is_on_gpu(self) ? "; hp_to gives a copy on the cpu" : "");
    return NULL;
}
