/* Takes a step's gradients from backward to where the optimizer needs them: summed over the
 * micro-batches of all workers, and over the stages that share a parameter. */
#pragma once

#include "optim/optimizer.h"
#include "parallel/data/buckets.h"

/* An entry is a slot of the optimizer as one stage uses it. */
typedef struct gradient_entry {
    plan_parameter *held;
    int64_t slot;
    bool has_term; /* in this round */
} gradient_entry;

typedef struct gradients {
    object base;
    parallel_plan *plan; /* counted */
    const hp_optimizer *optimizer;
    int64_t slot_count;
    assignment assigned;
    gradient_entry *entries; /* of this worker's stages, in their order */
    span of_stage[LAYOUT_MAX_STAGES];
    int64_t count;
    buckets *buckets; /* NULL until gradients_allocate */
    bool *is_used;    /* for each slot: whether this worker has had a gradient in this step */
    tensor **totals;  /* likewise, counted: this worker's part, or NULL */

    int stage;
    int64_t round;
} gradients;

/* A counted object, or NULL after an error. The optimizer must outlast it. */
gradients *gradients_create(hp_ctx *c, parallel_plan *plan, const hp_optimizer *optimizer,
                            const assignment *assigned);

/* Of one of its sums. */
int64_t gradients_entry_bytes(const gradients *self, int64_t entry);

/* Without it they can only be rehearsed. */
bool gradients_allocate(hp_ctx *c, gradients *self);

void gradients_begin_step(hp_ctx *c, gradients *self);

/* Around a stage's backward, also in a round in which this worker is idle. `index` counts the
 * stage's entries, and one that is not taken is absent. */
void gradients_begin_round(gradients *self, int stage, int64_t round);
void gradients_take(hp_ctx *c, gradients *self, int64_t index, tensor *grad);
void gradients_end_round(hp_ctx *c, gradients *self);

/* Between those: a counted tensor in which the entry's gradient can be made, so that taking it
 * needs no copy; or NULL. */
tensor *gradients_find_room(hp_ctx *c, const gradients *self, int64_t index);

/* Fills `totals`, given for each slot whether any worker has used it. */
bool gradients_total(hp_ctx *c, gradients *self, const double *is_used_anywhere);

/* The norm of the whole model's, with the same bits however it is divided. */
double gradients_norm(hp_ctx *c, const gradients *self);

/* Every worker calls it, and gets the path of the first parameter whose total is not finite. */
const char *gradients_find_not_finite(hp_ctx *c, const gradients *self);
