/* The settings that a resumed run must share with its checkpoint. To require one is to compare it
 * with the checkpoint that was found, and to have later saves store it. */
#pragma once

#include "checkpoint/checkpoints.h"

#define WARMUP_SETTING "the warm-up"

/* Requires the seed and the optimizer's settings. With a NULL optimizer it does nothing. */
bool checkpoints_require_optimizer(hp_ctx *c, hp_checkpoints *self, const hp_optimizer *optimizer);

/* Requires a trainer's number of micro-batches in a step. */
bool checkpoints_require_micro_batches(hp_ctx *c, hp_checkpoints *self, int64_t micro_batches);
