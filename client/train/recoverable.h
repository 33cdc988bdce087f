/* Puts a trainer's model and optimizer under a recovery object. */
#pragma once

#include "train/trainer.h"

/* Sets up the trainer's recovery object, once the trainer has its job and plan. */
void recoverable_init(hp_trainer *self, bool abandons_steps);

/* Tells hpd of the trainer. Only a job with exactly one trainer recovers from losses. */
bool recoverable_enlist(hp_ctx *c, hp_trainer *self);

/* Frees what the callbacks have kept. */
void recoverable_free(hp_ctx *c, hp_trainer *self);
