/* A trainer's validations. The trainer makes any that is due and that the history lacks, as after a
 * rollback, so the history and the best weights depend on the steps done alone. */
#pragma once

#include "train/trainer.h"

/* Checks and takes the options that are about validation. */
bool validation_set_up(hp_ctx *c, hp_trainer *self, const hp_trainer_options *options);

/* Inside a retryable operation: validates if that is due, and the history lacks it. */
bool validation_catch_up(hp_ctx *c, const hp_trainer *self);

/* Swaps the best weights into the model, or out again. Meanwhile no state is saved. */
void validation_swap_best(hp_ctx *c, hp_trainer *self);
