/* Which samples each step of a run takes.
 *
 * A run that began with --steps takes whole batches from the endless series of epochs. Any other
 * ends each with a shorter batch, as PyTorch's DataLoader does, so that every
 * sample trains equally often. Either way a step's samples do not depend on the number of steps. */
#pragma once

#include "hptrain/invocation/run.h"

typedef struct sample_range {
    int64_t first; /* a position in the series of epochs */
    int64_t count;
} sample_range;

/* The samples of the step that follows `steps_done`. */
sample_range batches_at(const hptrain_run *self, int64_t steps_done);

/* The fewest steps that pass over the data so many times. */
int64_t batches_count_steps(const hptrain_run *self, double epochs);

/* The passes over the data that so many steps make. */
double batches_count_epochs(const hptrain_run *self, int64_t steps);
