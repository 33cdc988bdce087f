/* A tensor that is put by for backward. Its data is in memory, in a parcel, or nowhere until a
 * replay refills it or a lender gathers it. A stash must not move, and all zeros is an empty one.
 */
#pragma once

#include "tensor/offload.h"
#include "tensor/tensor.h"
#include "tensor/unshard_hook.h"

typedef struct saved_tensor {
    tensor *value; /* an alias without history; it has no storage while the data is away */
    offloaded_storage *offloaded; /* counted */
    unshard_hook *unshard_hook;   /* counted */
    struct region *region;        /* counted: the recomputed block that refills it */
    size_t slot;                  /* its place among that one's */
    uint64_t serial;              /* of the storage, when it was put by */
    uint32_t version;             /* likewise */
} saved_tensor;

/* Keeps `t` in memory. */
bool saved_tensor_hold(hp_ctx *c, saved_tensor *self, const tensor *t);

/* Keeps `t` in the way that the mode asks for. `is_result` tells that the op which is being
 * recorded has to run to give it. Returns whether the stash has to be released. */
bool saved_tensor_save(hp_ctx *c, saved_tensor *self, const tensor *t, bool is_result);

/* Sends the data to the swap file, if that is worthwhile. */
void saved_tensor_swap(hp_ctx *c, saved_tensor *self);

/* Keeps only the description. */
void saved_tensor_forget(hp_ctx *c, saved_tensor *self);

static inline bool saved_tensor_has_data(const saved_tensor *self) {
    return self->value->storage || self->offloaded || self->unshard_hook;
}

/* A new reference to the tensor with its data. NULL after an error, as when it was changed in
 * place; that names it by `role` and, unless it is negative, `number`. */
tensor *saved_tensor_fetch(hp_ctx *c, saved_tensor *self, const char *role, int number);

/* Frees the memory, if it can be filled again. */
void saved_tensor_rest(hp_ctx *c, saved_tensor *self);

void saved_tensor_release(hp_ctx *c, saved_tensor *self);
