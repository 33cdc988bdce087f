/* Every op that is linked in, and all their samples as one list. */
#pragma once

#include "autograd/dispatch/dispatch.h"

typedef struct listed_sample {
    const op *op;
    const op_sample *sample;
    phrase key; /* as in "matmul.2" */
} listed_sample;

int samples_count_ops(void);
const op *samples_op_at(int index);

int samples_count(void);
listed_sample samples_at(int index);

/* All that a golden depends on, so that a stale one is noticed. */
phrase samples_describe(const op_sample *sample);
