/* What a load shares with a comparison: finding the checkpoint, and checking its list of tensors.
 */
#pragma once

#include "checkpoint/checkpoints.h"
#include "checkpoint/state_list.h"

/* Waits for a save under way, and makes `found` the newest sound checkpoint. It is an error if
 * there is none. */
bool checkpoints_find_newest(hp_ctx *c, hp_checkpoints *self);

/* Fails if the checkpoint has a parameter or buffer that is not listed. */
bool checkpoints_check_nothing_is_left(hp_ctx *c, const manifest *found, const state_list *state);

/* Fails unless the checkpoint has each item, with its dtype and shape. */
bool checkpoints_check_items(hp_ctx *c, const manifest *found, const state_list *state);
