/* Storage: the memory behind tensors, which all views of it share. */
#pragma once

#include "device/device.h"
#include "kernels/math/gemm.h"
#include "tensor/context.h"

/* How a storage holds a matrix, for tensor/compact.h. All zeros is ordinary storage. */
typedef struct compact_form {
    bool is_set;
    gemm_format format;   /* of its rows */
    gemm_format rounding; /* that the values have had; `format` is either that or GEMM_NATIVE */
    int64_t rows;
    int64_t columns;
    const device *destination; /* on meta: where compact_attach will put it */
} compact_form;

/* storage_create sets each field by name, so a new one needs a line there. */
typedef struct storage {
    object base;
    const device *device;
    void *data;   /* in the device's address space; the host reads it through storage_host_data */
    size_t bytes; /* 0 if `is_foreign` */
    /* Numbers the context's storages in the order of their making. A copy that stands in for one,
     * as after offload or recomputation, has the same number. */
    uint64_t serial;
    /* If an op made it, the serial of that op's result in the original forward; otherwise 0. */
    uint64_t origin;
    struct storage **weak_reference; /* where a weak pointer to it lies, to be cleared at its end */
    /* Owned. If the storage holds a gathered parameter, this can gather it again. */
    struct unshard_hook *unshard_hook;
    object *owner; /* holds a reference to what keeps `data` alive, if the device does not */
    /* Owned, or NULL. On a GPU, a copy of the same bytes in host memory, which holds while the two
     * have one version. */
    struct storage *mirror;
    compact_form compact;
    uint32_t version;      /* counts the changes made in place */
    bool is_foreign;       /* the memory is the user's, from hp_tensor_wrap */
    bool is_parameter;     /* it holds a module's parameter or buffer */
    bool is_uninitialized; /* from hp_module_to_empty, and not written since */
} storage;

/* A new reference to uninitialized storage, or NULL after an error. */
storage *storage_create(hp_ctx *c, size_t bytes, const device *where);

/* A new reference to a copy on `where`, with the same compact form. Neither may be on meta, and the
 * original is not foreign. NULL after an error. */
storage *storage_copy_to(hp_ctx *c, const storage *self, const device *where);

/* Copy a range of bytes to or from host memory, which is free again on return. Reading from a GPU
 * waits for it. They work after an earlier error too, and are false only if they fail. */
bool storage_download(hp_ctx *c, const storage *self, size_t offset, void *to, size_t bytes);
bool storage_upload(hp_ctx *c, storage *self, size_t offset, const void *from, size_t bytes);

static inline bool storage_is_on_gpu(const storage *self) {
    return self->device->gpu != NULL;
}

/* The storage's mirror, borrowed, or NULL if it has none that is up to date. */
static inline storage *storage_mirror(const storage *self) {
    return self->mirror && self->mirror->version == self->version ? self->mirror : NULL;
}

/* Retains `mirror`, which has the bytes that `self` has now, in place of any other. NULL leaves it
 * without one. */
void storage_set_mirror(hp_ctx *c, storage *self, storage *mirror);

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

/* Whether the storage is older than the recomputation that is running. The forward has then made
 * any write to it already. */
static inline bool storage_predates_recomputation(const hp_ctx *c, const storage *target) {
    return target->serial < c->mode.first_recomputed_serial;
}

/* Whether a write has to be left out: a recomputation would repeat it, or a dry run would change
 * the model. */
static inline bool storage_ignores_writes(const hp_ctx *c, const storage *target) {
    return storage_predates_recomputation(c, target) ||
           (c->mode.is_dry_run && target->is_parameter);
}
