/* An asynchronous save: a background thread that writes this worker's shard. That thread makes the
 * save's collective calls too, so a checkpoint counts as soon as it is written, whatever the
 * program is doing. */
#pragma once

#include "checkpoint/checkpoints.h"
#include "checkpoint/state_list.h"

/* Starts to save the items of `state` that have an `own`. Every active worker calls it, with no
 * save under way. Unless it `copies` them, the tensors must not change until the save has ended. */
void checkpoints_start_save(hp_ctx *c, hp_checkpoints *self, const state_list *state,
                            const hp_optimizer *optimizer, bool copies);

/* Waits for the save under way, even if the context holds an error, and reports its failure. */
bool checkpoints_finish_save(hp_ctx *c, hp_checkpoints *self);

/* As checkpoints_finish_save, but only if the save has ended already. */
bool checkpoints_poll(hp_ctx *c, hp_checkpoints *self);
