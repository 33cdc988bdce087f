/* Moves tensors between devices, and stages them in host memory. */
#include "tensor/transfer.h"

#include "device/gpu.h"
#include "tensor/compact.h"
#include "tensor/copy.h"

/* A copy on `where`, or NULL after an error. */
static tensor *copy_to(hp_ctx *c, const tensor *t, const device *where) {
    if (tensor_is_compact(t) && where != &meta_device)
        return tensor_alias_in(c, t, storage_copy_to(c, t->storage, where));
    tensor *copy = tensor_create_laid_out(c, t->dtype, &t->shape, t->layout, where);
    if (copy)
        tensor_copy_mirrored(c, copy, t);
    if (ctx_ok(c))
        return copy;
    object_release(c, copy);
    return NULL;
}

tensor *tensor_to(hp_ctx *c, tensor *t, const device *where) {
    return tensor_device(t) == where || tensor_is_meta(t) ? object_retain(t) : copy_to(c, t, where);
}

tensor *tensor_create_zeros_on(hp_ctx *c, hp_dtype dtype, const shape *of, const device *where) {
    if (!where->gpu)
        return tensor_create_zeros(c, dtype, of);
    tensor *t = tensor_create_on(c, dtype, of, where);
    if (t && gpu_zero(c, where->gpu, tensor_data(t), tensor_bytes(t)))
        return t;
    object_release(c, t);
    return NULL;
}

const void *tensor_host_values(hp_ctx *c, const tensor *t) {
    if (!tensor_is_on_gpu(t))
        return tensor_host_data(c, t);
    if (!storage_mirror(t->storage)) {
        storage *downloaded = storage_copy_to(c, t->storage, &cpu_device);
        if (!downloaded)
            return NULL;
        storage_set_mirror(c, t->storage, downloaded);
        object_release(c, downloaded);
    }
    return storage_host_data(c, t->storage->mirror, t->offset * (int64_t)dtype_size(t->dtype));
}

static size_t offset_in_storage(const tensor *t, size_t byte_offset) {
    return (size_t)t->offset * dtype_size(t->dtype) + byte_offset;
}

bool tensor_download(hp_ctx *c, const tensor *t, size_t byte_offset, void *to, size_t bytes) {
    return tensor_check_has_data(c, t) &&
           storage_download(c, t->storage, offset_in_storage(t, byte_offset), to, bytes);
}

bool tensor_upload(hp_ctx *c, const tensor *t, size_t byte_offset, const void *from, size_t bytes) {
    return tensor_check_has_data(c, t) &&
           storage_upload(c, t->storage, offset_in_storage(t, byte_offset), from, bytes);
}

void tensor_abandon_gpu(const tensor *t, const char *reason) {
    if (tensor_is_on_gpu(t))
        gpu_abandon(tensor_device(t)->gpu, reason);
}

host_staging host_staging_begin(hp_ctx *c, const tensor *t, int access) {
    if (!tensor_check_has_data(c, t))
        return (host_staging){0};
    if (!tensor_is_on_gpu(t))
        return (host_staging){.on_host = t, .data = tensor_data(t)};
    tensor *copy = access & HOST_READ
                       ? copy_to(c, t, &cpu_device)
                       : tensor_create_laid_out(c, t->dtype, &t->shape, t->layout, &cpu_device);
    return (host_staging){.on_host = copy,
                          .data = tensor_data_or_null(copy),
                          .copy = copy,
                          .destination = copy && (access & HOST_WRITE) ? t : NULL};
}

bool host_staging_end(hp_ctx *c, host_staging *self) {
    if (self->destination && ctx_ok(c))
        tensor_copy(c, self->destination, self->copy);
    object_release(c, self->copy);
    *self = (host_staging){0};
    return ctx_ok(c);
}
