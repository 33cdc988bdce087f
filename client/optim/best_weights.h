/* The weights that have had the lowest validation loss. Each slot keeps them as one more tensor of
 * its state, so they are sharded, saved and recovered as the rest is.
 *
 * They are copied only when a committed step is about to replace them. So a validation changes no
 * tensor, and can be cut short at any point. */
#pragma once

#include "optim/optimizer.h"

/* Each of these does nothing unless the optimizer has `keeps_best`. None can fail on the CPU.
 * If one fails on a GPU, that is lost, so weights that are half copied are never used or saved. */

/* Call it before a step is applied: copies the model's weights if they are the best. */
void best_weights_keep(hp_ctx *c, const hp_optimizer *optimizer);

/* Gives the model the best weights, and the slots the model's. A second call undoes that. */
void best_weights_swap(hp_ctx *c, const hp_optimizer *optimizer);

/* Gives the model the best weights for good. */
void best_weights_restore(hp_ctx *c, const hp_optimizer *optimizer);
