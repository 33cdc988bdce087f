/* A saved tensor: one that is kept from forward for backward, as by save_for_backward. Its data is
 * in memory, offloaded to the swap file, or dropped until a recomputation refills it or an unshard
 * hook gathers it again. */
#pragma once

#include "tensor/offload.h"
#include "tensor/tensor.h"
#include "tensor/unshard_hook.h"

typedef struct saved_tensor saved_tensor;
typedef struct saved_tensor_hooks saved_tensor_hooks;

/* Takes charge of the data of saved tensors, as torch.autograd.graph.saved_tensors_hooks does. It
 * is in force while the mode says SAVE_TO_HOOKS. A recomputed region begins with one. */
struct saved_tensor_hooks {
    object base;
    /* Is told that `t` has been saved in `saved`, and may set the `hooks` and `slot` of that. */
    void (*pack)(hp_ctx *c, saved_tensor_hooks *self, saved_tensor *saved, const tensor *t,
                 bool is_result);
    /* Gives their data back to all its saved tensors that lack it. */
    bool (*unpack)(hp_ctx *c, saved_tensor_hooks *self);
    /* Is told that the saved tensor in `slot` is gone. */
    void (*release)(saved_tensor_hooks *self, size_t slot);
    bool can_unpack; /* only then may its saved tensors drop their data */
};

/* A tensor that is saved for backward. It holds a reference to each object in it, and must not move
 * in memory. All zeros is an empty one. */
struct saved_tensor {
    tensor *value; /* an alias without history; it has no storage while the data is away */
    offloaded_storage *offloaded; /* where the data is while it is offloaded, or NULL */
    unshard_hook *unshard_hook;   /* of a parameter that ZeRO gathers again, or NULL */
    saved_tensor_hooks *hooks;    /* of the recomputed region that refills it, or NULL */
    size_t slot;                  /* its number among the tensors of `hooks` */
    uint64_t serial;              /* the storage's serial when it was saved */
    uint32_t version;             /* the storage's version then, to notice a change in place */
};

/* Saves `t` in memory, whatever the mode asks for. */
bool saved_tensor_hold(hp_ctx *c, saved_tensor *self, const tensor *t);

/* Saves `t` where the mode asks for. `is_result` tells that the op which is being recorded has to
 * run to give it. Returns whether `self` has to be released. */
bool saved_tensor_save(hp_ctx *c, saved_tensor *self, const tensor *t, bool is_result);

/* Offloads the data to the swap file, if that is worthwhile. */
void saved_tensor_offload(hp_ctx *c, saved_tensor *self);

/* Frees the data, and keeps the shape, strides and dtype. */
void saved_tensor_drop_data(hp_ctx *c, saved_tensor *self);

static inline bool saved_tensor_has_data(const saved_tensor *self) {
    return self->value->storage || self->offloaded || self->unshard_hook;
}

/* A new reference to the tensor with its data. NULL after an error, as when it was changed in
 * place; that names it by `role` and, unless it is negative, `number`. */
tensor *saved_tensor_unpack(hp_ctx *c, saved_tensor *self, const char *role, int number);

/* Frees the data's memory, if it can be recomputed or read from the swap file again. */
void saved_tensor_evict(hp_ctx *c, saved_tensor *self);

/* Drops all its references, and leaves it empty. */
void saved_tensor_release(hp_ctx *c, saved_tensor *self);
