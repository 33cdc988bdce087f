/* Takes a step's gradients from backward to the optimizer: summed over the micro-batches of all
 * workers. */
#pragma once

#include "optim/optimizer.h"
#include "parallel/data/buckets.h"

enum { PASSED_ON = -1 };

/* One slot of the optimizer, as one stage uses it. A tied parameter has an entry on each of its
 * stages, but only the first has a place in the buckets; see parallel/pipeline/tied.h. */
typedef struct gradient_entry {
    plan_parameter *param;
    int64_t slot;
    int64_t bucket_entry; /* or PASSED_ON */
    bool has_term;        /* backward has given its gradient in this round */
} gradient_entry;

typedef struct gradients {
    object base;
    parallel_plan *plan; /* holds a reference */
    const hp_optimizer *optimizer;
    int64_t slot_count;
    assignment assigned;
    gradient_entry *entries;          /* those of this worker's stages, stage by stage */
    span of_stage[LAYOUT_MAX_STAGES]; /* each stage's range of `entries` */
    int64_t count;
    int64_t bucket_entry_count;
    struct tied_gradients *tied; /* holds a reference; NULL without a pipeline */
    buckets *buckets;            /* NULL until gradients_allocate */
    const device *device;        /* of the buckets, and so of every trained parameter */
    bool *is_used;   /* for each slot: whether this worker has had a gradient in this step */
    tensor **totals; /* for each slot: a reference to this worker's part of the sum, or NULL */

    /* Set by gradients_begin_round: */
    int stage;
    int64_t round;
} gradients;

/* Returns a new reference, or NULL after an error. The optimizer must outlast it. */
gradients *gradients_create(hp_ctx *c, parallel_plan *plan, const hp_optimizer *optimizer,
                            const assignment *assigned);

/* The bytes of an entry in one level of the buckets. */
int64_t gradients_entry_bytes(const gradients *self, int64_t entry);

/* Allocates the buckets. Without them the gradients serve only for a dry run. */
bool gradients_allocate(hp_ctx *c, gradients *self);

void gradients_begin_step(hp_ctx *c, gradients *self);

/* These go around a stage's backward, also in a round in which this worker is idle. `index` counts
 * the stage's entries. An entry that is not taken has no gradient in the round. */
void gradients_begin_round(hp_ctx *c, gradients *self, int stage, int64_t round);
void gradients_take(hp_ctx *c, gradients *self, int64_t index, tensor *grad);
void gradients_end_round(hp_ctx *c, gradients *self);

/* During a round: a new reference to a tensor in which backward can compute the entry's gradient,
 * so that gradients_take need not copy it; or NULL. */
tensor *gradients_find_buffer(hp_ctx *c, const gradients *self, int64_t index);

/* During a round: hands over a reference to what later stages have summed of the entry's gradient,
 * for backward to add to; or NULL. */
tensor *gradients_take_partial_sum(hp_ctx *c, const gradients *self, int64_t index);

/* After the buckets' all-reduce: fills `totals`, given for each slot whether any worker has used
 * it. */
bool gradients_total(hp_ctx *c, gradients *self, const double *is_used_anywhere);

/* Where all workers all-reduce whole gradients, each takes the squares of its slices on the way.
 * Afterwards this writes its share as EXACT_WORDS numbers, which are to be summed over the job.
 * Under other plans it writes nothing. */
void gradients_share_squares(const gradients *self, double *share);

/* The L2 norm of the whole model's gradient, with the same bits however the model is divided. Every
 * worker calls it, with the sum of the shares. */
double gradients_norm(hp_ctx *c, const gradients *self, const double *shared_squares);

/* Workers that share the norm so cannot tell by it whether their gradients are equal, and compare
 * this checksum. It is 0 under other plans. */
uint32_t gradients_checksum(const gradients *self);

/* The path of the first parameter whose total is not finite on some worker. Every worker calls
 * it. */
const char *gradients_find_not_finite(hp_ctx *c, const gradients *self);
