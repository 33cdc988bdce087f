/* Puts gradient buckets in the worker's shared-memory segment. The storage keeps the segment mapped
 * after the worker has left its job. */
#include "parallel/data/shared_tensor.h"

#include "comm/job/job.h"
#include "comm/transport/shm/segment.h"

typedef struct shared_storage {
    storage base;
    shm_segment *home;
} shared_storage;

static void finalize(hp_ctx *c, void *object_pointer) {
    shared_storage *self = object_pointer;
    if (!self->base.data)
        return;
    shm_segment_free(self->base.data, self->base.bytes);
    memory_count(&c->memory, -(int64_t)self->base.bytes);
    object_release(c, self->home);
}

static storage *create_storage(hp_ctx *c, shm_segment *home, size_t bytes) {
    shared_storage *self = object_create(c, sizeof *self, finalize);
    if (self)
        self->base.data = shm_segment_allocate(home, bytes, false);
    if (!self || !self->base.data) {
        object_release(c, self);
        return NULL;
    }
    self->home = object_retain(home);
    self->base.device = &cpu_device;
    self->base.bytes = bytes;
    self->base.serial = ++c->tensor->storages_made;
    memory_count(&c->memory, (int64_t)bytes);
    return &self->base;
}

tensor *shared_tensor_create(hp_ctx *c, hp_dtype dtype, const shape *of) {
    shm_segment *home = c->comm->job->links.transports.memory;
    tensor *t = home ? tensor_describe(c, dtype, of) : NULL;
    if (t)
        t->storage = create_storage(c, home, tensor_bytes(t));
    if (t && t->storage)
        return t;
    object_release(c, t);
    return tensor_create_zeros(c, dtype, of);
}
