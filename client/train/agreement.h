/* The check, as a trainer is made, that all workers have the same model and settings. */
#pragma once

#include "train/trainer.h"

/* Fails the job if workers differ in their models or settings. Notes the starting state in the
 * replay log. */
bool agreement_reach(hp_ctx *c, hp_trainer *self);
