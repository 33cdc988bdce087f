/* Saves one worker's part of the state with no word to hpd or to another worker. */
#pragma once

#include "checkpoint/checkpoints.h"
#include "common/files/parts.h"

typedef struct state_part {
    parts_id set;
    int64_t number;
    mesh_location held_at;
    const state_list *state; /* of which it writes the items that have an `own` */
    const hp_optimizer *optimizer;
} state_part;

/* Writes the part unless a replica has, and makes a checkpoint of the set if that is then whole.
 * Gives the best checkpoint in this worker's folder afterwards. */
checkpoint_id checkpoints_save_part(hp_ctx *c, hp_checkpoints *self, const state_part *own);

/* Takes a checkpoint that has come of parts for the newest, in a worker whose job is over or has no
 * other worker. */
void checkpoints_adopt(hp_checkpoints *self, checkpoint_id id);

/* The best checkpoint in this worker's folder that is not known to be damaged. */
checkpoint_id checkpoints_find_local_best(const hp_checkpoints *self);
