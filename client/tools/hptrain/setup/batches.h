/* Which samples each step of a run takes.
 *
 * With --last-batch filled, a run takes whole batches from the endless series of epochs. With
 * --last-batch short, each epoch ends with a shorter batch, as in PyTorch's DataLoader, so that
 * every sample trains equally often. Either way a step's samples do not depend on the number of
 * steps. */
#pragma once

#include "hptrain/invocation/run.h"

typedef struct sample_range {
    int64_t first; /* a position in the series of epochs */
    int64_t count;
} sample_range;

/* The samples of the step that follows `steps_done`. */
sample_range batches_at(const hptrain_run *self, int64_t steps_done);

/* So many times the steps of an epoch, rounded up. A short batch counts as a whole step. */
int64_t batches_count_steps(const hptrain_run *self, double epochs);

/* The passes over the data that so many steps make, as in "1 epoch" and "2.5 epochs". */
phrase batches_describe_epochs(const hptrain_run *self, int64_t steps);
