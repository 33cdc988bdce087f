/* The gradients of tied parameters, which several stages of a pipeline use.
 *
 * One worker adds a parameter's gradients of a micro-batch one by one, from its last use to its
 * first. A pipeline adds them in that order too: each stage that uses the parameter goes on from
 * the partial sum of the next that does, and the first ends with the micro-batch's gradient. So
 * only the first stage sums over the micro-batches, and it broadcasts the step's total to the
 * others.
 *
 * A partial sum goes straight to the stage that needs it, in the background of that stage's
 * backward. */
#pragma once

#include "parallel/pipeline/pipeline.h"

typedef struct tied_gradients tied_gradients;

/* Returns a new reference, or NULL after an error. The pipeline must outlast it. */
tied_gradients *tied_create(hp_ctx *c, pipeline *stages);

/* Frees the partial sums that a failed step has left. */
void tied_clear(hp_ctx *c, tied_gradients *self);

/* Whether `stage` is the first that uses the parameter, and so ends with its whole gradient. */
static inline bool tied_ends_on(const plan_parameter *param, int stage) {
    return __builtin_ctzll(param->stages) == stage;
}

/* These go around a stage's backward of one micro-batch, also after an error. The first starts to
 * receive the later stages' partial sums, and the second sends this stage's. */
void tied_begin_backward(hp_ctx *c, tied_gradients *self, int stage, int64_t round);
void tied_end_backward(hp_ctx *c, tied_gradients *self);

/* Waits for the later stages' partial sum, and hands over the reference to it. NULL if they have
 * none, or it has been taken. */
tensor *tied_take_partial_sum(hp_ctx *c, tied_gradients *self, const plan_parameter *param);

/* Keeps this stage's partial sum for the earlier stages. It is NULL if there is none. */
void tied_pass_on(tied_gradients *self, const plan_parameter *param, tensor *sum);

/* Gives this worker's part of a step's total to all that hold the parameter. `*total` is a
 * reference: the first stage has it already, and the others get a new one. */
void tied_broadcast_total(hp_ctx *c, const pipeline *stages, const plan_parameter *param,
                          tensor **total);

/* The most partial sums of a parameter that a stage holds besides the one that it is computing, in
 * a step of `rounds`. */
int64_t tied_most_waiting(const pipeline *stages, int64_t rounds);
