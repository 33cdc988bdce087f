/* The small numbers of a step, which are summed over the whole job in one call. */
#pragma once

#include "runtime/context.h"

/* All but the counts point into `numbers`. */
typedef struct step_statistics {
    object base;
    int64_t micro_batches;
    int64_t count;
    double *losses; /* of each micro-batch; one worker gives it, so that summing only gathers */
    double *targets;
    double *buffers_updated;
    double *slots_used;
    double numbers[];
} step_statistics;

/* A counted object, cleared; or NULL after an error. */
step_statistics *step_statistics_create(hp_ctx *c, int64_t micro_batches, int64_t buffers,
                                        int64_t slots);

void step_statistics_clear(step_statistics *self);
bool step_statistics_all_reduce(hp_ctx *c, step_statistics *self);

/* Over the targets, summed in the fixed tree. */
double step_statistics_mean_loss(const step_statistics *self);
