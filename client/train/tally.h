/* The small numbers of a step, which are summed over the whole job in one call. */
#pragma once

#include "runtime/context.h"

/* All but the counts point into `numbers`. */
typedef struct tally {
    object base;
    int64_t micro_batches;
    int64_t count;
    double *losses; /* of each micro-batch; one worker gives it, so that summing only gathers */
    double *targets;
    double *buffers_updated;
    double *slots_used;
    double numbers[];
} tally;

/* A counted object, cleared; or NULL after an error. */
tally *tally_create(hp_ctx *c, int64_t micro_batches, int64_t buffers, int64_t slots);

void tally_clear(tally *self);
bool tally_share(hp_ctx *c, tally *self);

/* Over the targets, summed in the fixed tree. */
double tally_mean_loss(const tally *self);
