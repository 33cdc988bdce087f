/* The way back to an earlier state, when part of the last commit is lost. */
#pragma once

#include "train/recovery/reconfiguration.h"
#include "train/trainer.h"

/* Whether a worker's disk has a sound checkpoint with more steps than the active workers' state, as
 * when a host comes back after the job has gone back without it. */
bool rollback_finds_later_checkpoint(hp_ctx *c, hp_trainer *self);

/* Every active worker calls it. It loads the best checkpoint, or else makes the starting weights,
 * and says which in the attempt's `restored_from`. */
bool rollback_run(hp_ctx *c, hp_trainer *self, reconfiguration *attempt);
