/* An emergency save is a checkpoint that workers write each by itself, when the job has failed or
 * the worker may be about to end. */
#pragma once

#include "train/trainer.h"

/* Saves this worker's part of the last commit, if the occasion calls for that and no checkpoint has
 * it. A save that fails is only a warning, and the context's error stays as it is. */
void emergency_save(hp_ctx *c, hp_trainer *self, save_occasion occasion);
