/* Keeps an open folder of checkpoints usable when the job's active set changes. */
#pragma once

#include "checkpoint/checkpoints.h"

/* Every active worker calls it before it uses the folder. It does nothing unless the job has been
 * reconfigured since the last call. */
bool checkpoints_reconfigure(hp_ctx *c, hp_checkpoints *self);

/* A group of all active workers, for the collective calls of this folder's saves. */
hp_group *checkpoints_make_group(hp_ctx *c, const hp_checkpoints *self);
