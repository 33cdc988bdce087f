/* Joins the parts that workers have saved alone on hosts that share no folder. */
#pragma once

#include "checkpoint/checkpoints.h"

/* Every active worker calls it. If their folders have between them all the parts of a state with
 * more steps than any of their checkpoints, it makes a checkpoint of those in the first one's. */
bool checkpoints_join_parts(hp_ctx *c, hp_checkpoints *self);
