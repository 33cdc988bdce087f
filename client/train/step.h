/* For recovery: takes again the steps that a rollback has cost, and applies a step whose commit
 * decision never came. */
#pragma once

#include "train/trainer.h"

/* Takes again the steps that a rollback has cost, up to where the program is. */
bool step_repeat_lost(hp_ctx *c, hp_trainer *self);

/* For a worker that has lost hpd while it waited for a step's commit decision, which others may
 * have had. If it holds only a part of the state, it applies the step, so that it has a part to fit
 * theirs, and returns true. */
bool step_apply_undecided(hp_ctx *c, hp_trainer *self);
