/* Storage in a segment, which it keeps mapped after the worker has left its job. */
#include "parallel/shared_tensor.h"

#include "comm/job.h"

typedef struct shared_storage {
    storage base;
    segment *home;
} shared_storage;

static void finalize(hp_ctx *c, void *object_pointer) {
    shared_storage *self = object_pointer;
    if (!self->base.data)
        return;
    segment_free(self->base.data, self->base.bytes);
    memory_count(&c->memory, -(int64_t)self->base.bytes);
    object_release(c, self->home);
}

static storage *create_storage(hp_ctx *c, segment *home, size_t bytes) {
    shared_storage *self = object_create(c, sizeof *self, finalize);
    if (self)
        self->base.data = segment_allocate(home, bytes, false);
    if (!self || !self->base.data) {
        object_release(c, self);
        return NULL;
    }
    self->home = object_retain(home);
    self->base.device = &cpu_device;
    self->base.bytes = bytes;
    self->base.birth = ++c->tensor->storages_made;
    memory_count(&c->memory, (int64_t)bytes);
    return &self->base;
}

tensor *shared_tensor_create(hp_ctx *c, hp_dtype dtype, const shape *of) {
    segment *home = c->comm->job->links.memory;
    tensor *t = home ? tensor_describe(c, dtype, of) : NULL;
    if (t)
        t->storage = create_storage(c, home, tensor_bytes(t));
    if (t && t->storage)
        return t;
    object_release(c, t);
    return tensor_create_zeros(c, dtype, of);
}
