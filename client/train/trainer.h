/* The inside of a trainer. */
#pragma once

#include "nn/optimizer.h"
#include "parallel/buckets.h"
#include "parallel/buffer_sync.h"
#include "train/metrics.h"

/* The buckets' entries are the optimizer's slots, and then a tally: these two numbers, and
 * for each buffer whether it was updated. */
enum { TALLY_LOSS, TALLY_TARGETS, TALLY_BUFFERS };

struct hp_trainer {
    object base;
    hp_optimizer *optimizer;
    hp_summed_loss loss;
    void *payload;
    hp_destructor destroy;
    span share; /* of the micro-batches */
    buckets *buckets;
    buffer_sync *buffers;
    tensor **weights; /* borrowed, for each slot */
    tensor **grads;   /* likewise */
    metrics metrics;
};
