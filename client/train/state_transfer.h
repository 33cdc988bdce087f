/* State transfer: passes the weights, buffers and optimizer state from the workers that have them
 * to the places where a new generation needs them. */
#pragma once

#include "optim/optimizer.h"
#include "parallel/parallel.h"
#include "train/recovery/reconfiguration.h"

/* A worker's state as it was before a reconfiguration, which it keeps until that is committed,
 * unless it is a rollback. So one that is cut short loses nothing. All zeros is empty. */
typedef struct kept_state {
    tensor **parts; /* references to plain tensors, or NULL; in the order of state_list_add_all */
    size_t count;
    mesh_location location;
    int64_t steps_done;
} kept_state;

/* Keeps aliases of the worker's tensors, unless it has some already. */
bool kept_state_fill(hp_ctx *c, kept_state *self, const parallel_plan *plan,
                     hp_optimizer *optimizer);
void kept_state_clear(hp_ctx *c, kept_state *self);

/* Whether the worker at a location on the whole mesh has anything of a tensor of the state. */
bool state_transfer_is_held_at(const tensor *like, const mesh_location *location);

/* Every member calls it, with its parameters in their new place. It sets all the optimizer's counts
 * and settings too. */
bool state_transfer_run(hp_ctx *c, const state_claims *members, const parallel_plan *plan,
                        hp_optimizer *optimizer, const kept_state *kept);
