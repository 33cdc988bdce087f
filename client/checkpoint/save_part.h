/* Saves one worker's part of the state without communicating, as when its job has failed. */
#pragma once

#include "checkpoint/checkpoints.h"
#include "checkpoint/state_list.h"
#include "common/files/parts.h"

/* What one worker has to write. */
typedef struct state_part {
    parts_id set;
    int64_t number;          /* of this part in the set */
    mesh_location held_at;   /* where on the whole mesh its tiles belong */
    const state_list *state; /* only its items that have an `own` are written */
    const hp_optimizer *optimizer;
} state_part;

/* Writes the part unless a replica has, and makes a checkpoint of the set if that is then whole.
 * Gives the best checkpoint in this worker's folder afterwards. */
checkpoint_id checkpoints_save_part(hp_ctx *c, hp_checkpoints *self, const state_part *own);

/* Makes a checkpoint that was joined from parts the newest, in a worker whose job is over or has no
 * other worker. */
void checkpoints_adopt(hp_checkpoints *self, checkpoint_id id);
