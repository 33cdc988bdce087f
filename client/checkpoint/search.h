/* Finds the best checkpoint in the folders that the workers see. Each search sets `newest` and the
 * fields that go with it. */
#pragma once

#include "checkpoint/checkpoints.h"

/* Every active worker calls it. It takes the best checkpoint whose checksums are right, if there is
 * one, and reads its manifest into `found`. */
bool checkpoints_search(hp_ctx *c, hp_checkpoints *self);

/* As checkpoints_search, but it is an error if there are checkpoints and all are damaged. */
bool checkpoints_search_sound(hp_ctx *c, hp_checkpoints *self);

/* As checkpoints_search, but it reads no file, and so takes no longer for a large model. */
bool checkpoints_search_unverified(hp_ctx *c, hp_checkpoints *self);

/* The search of a newcomer, which has no links yet: it reads the newest manifest in its own folder,
 * and writes nothing. */
void checkpoints_search_alone(hp_ctx *c, hp_checkpoints *self);

/* Only gives the best checkpoint in this worker's folder that is not known to be damaged. */
checkpoint_id checkpoints_find_local_best(const hp_checkpoints *self);
