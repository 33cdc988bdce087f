/* Divides a step's samples into micro-batches of nearly equal length. */
#pragma once

#include "runtime/context.h"

typedef struct balanced_sample {
    int64_t position; /* in the series of epochs */
    int64_t length;
    int64_t part; /* the micro-batch that it is in */
} balanced_sample;

/* Gives each of `count` samples one of `parts`, which are no more than they, and sorts them by part
 * and then by position. The result depends on the positions and the lengths alone. No part is
 * empty, and none is longer than count / parts, rounded up, times the longest sample. It fails only
 * for lack of memory. */
bool balance_samples(hp_ctx *c, balanced_sample *samples, int64_t count, int64_t parts);

/* After balance_samples: the index of the first sample of `part`, or `count` if it is past the
 * last. */
int64_t balance_find_part(const balanced_sample *samples, int64_t count, int64_t part);
