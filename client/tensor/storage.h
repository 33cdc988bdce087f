/* The memory behind tensors. */
#pragma once

#include "device/device.h"
#include "tensor/context.h"

typedef struct storage {
    object base;
    const device *device;
    void *data;      /* in the device's address space; read it through storage_host_data */
    size_t bytes;    /* 0 if it is foreign */
    uint64_t serial; /* orders the context's storages; a copy that stands in for one has the same */
    uint64_t origin; /* if an op made it: the birth of the one that the op first made, before any
                        replay */
    struct storage **weak_reference; /* an uncounted pointer to it, cleared when it goes */
    struct unshard_hook
        *unshard_hook;     /* counted: if it holds a gathered parameter, who can gather it again */
    uint32_t version;      /* counts the changes made in place */
    bool is_foreign;       /* the memory is the user's */
    bool is_parameter;     /* or a buffer */
    bool is_uninitialized; /* from hp_module_to_empty, and not written since */
} storage;

/* Uninitialized, or NULL after an error. */
storage *storage_create(hp_ctx *c, size_t bytes, const device *where);

/* Records the error of storage_host_data, and gives NULL. */
void *storage_refuse_host_data(hp_ctx *c, const storage *self);

/* The one way to a pointer that the CPU may follow. On a device without host memory it records an
 * error and gives NULL. */
static inline void *storage_host_data(hp_ctx *c, const storage *self, int64_t byte_offset) {
    return self->device->has_host_memory ? (char *)self->data + byte_offset
                                         : storage_refuse_host_data(c, self);
}

static inline void storage_note_change(storage *changed) {
    changed->version++;
    changed->is_uninitialized = false;
}

/* Whether a write has to be left out, since a replay's forward has made it. */
static inline bool storage_predates_recomputation(const hp_ctx *c, const storage *target) {
    return target->serial < c->mode.first_recomputed_serial;
}

/* The same, or since it would change the model in what is only a rehearsal. */
static inline bool storage_ignores_writes(const hp_ctx *c, const storage *target) {
    return storage_predates_recomputation(c, target) ||
           (c->mode.is_dry_run && target->is_parameter);
}
