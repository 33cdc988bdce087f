/* A tensor that is put by for backward. Its data is in memory, in a parcel, or nowhere until a
 * replay refills it or a lender gathers it. A stash must not move, and all zeros is an empty one.
 */
#pragma once

#include "tensor/lender.h"
#include "tensor/parcel.h"
#include "tensor/tensor.h"

typedef struct stash {
    tensor *value;         /* an alias without history; it has no storage while the data is away */
    parcel *parcel;        /* counted */
    lender *lender;        /* counted */
    struct region *region; /* counted: the recomputed block that refills it */
    size_t slot;           /* its place among that one's */
    uint64_t birth;        /* of the storage, when it was put by */
    uint32_t version;      /* likewise */
} stash;

/* Keeps `t` in memory. */
bool stash_hold(hp_ctx *c, stash *self, const tensor *t);

/* Keeps `t` in the way that the mode asks for. `is_result` tells that the op which is being
 * recorded has to run to give it. Returns whether the stash has to be released. */
bool stash_save(hp_ctx *c, stash *self, const tensor *t, bool is_result);

/* Sends the data to the swap file, if that is worthwhile. */
void stash_swap(hp_ctx *c, stash *self);

/* Keeps only the description. */
void stash_forget(hp_ctx *c, stash *self);

static inline bool stash_has_data(const stash *self) {
    return self->value->storage || self->parcel || self->lender;
}

/* A new reference to the tensor with its data. NULL after an error, as when it was changed in
 * place; that names it by `role` and, unless it is negative, `number`. */
tensor *stash_fetch(hp_ctx *c, stash *self, const char *role, int number);

/* Frees the memory, if it can be filled again. */
void stash_rest(hp_ctx *c, stash *self);

void stash_release(hp_ctx *c, stash *self);
