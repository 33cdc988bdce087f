/* The settings that a resumed run must share with its checkpoint. To require one is to compare it
 * with the checkpoint that was found, and to have later saves store it. */
#pragma once

#include "checkpoint/checkpoints.h"

/* Requires the seed and the optimizer's settings. With a NULL optimizer it does nothing. */
bool checkpoints_require_optimizer(hp_ctx *c, hp_checkpoints *self, const hp_optimizer *optimizer);

/* Requires a trainer's number of micro-batches in a step. */
bool checkpoints_require_micro_batches(hp_ctx *c, hp_checkpoints *self, int64_t micro_batches);

/* Compares all that has been required so far with `found` again, as a later search may have found
 * another checkpoint. */
bool checkpoints_recheck_settings(hp_ctx *c, const hp_checkpoints *self);

/* The settings that a save stores, for json_decref, or NULL for lack of memory. `optimizer` is
 * NULL, or has been required. */
json_t *checkpoints_settings_to_save(const hp_checkpoints *self, const hp_optimizer *optimizer);

/* Gives the optimizer's schedule the checkpoint's `steps`, unless the options keep its own. */
void checkpoints_load_schedule(const hp_checkpoints *self, hp_optimizer *optimizer);
