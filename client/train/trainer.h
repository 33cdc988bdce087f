/* The inside of a trainer. */
#pragma once

#include "nn/optimizer.h"
#include "parallel/buckets.h"
#include "train/metrics.h"

/* The buckets' entries are the optimizer's slots, and then a tally of these two numbers. */
enum { TALLY_LOSS, TALLY_TARGETS, TALLY_SIZE };

struct hp_trainer {
    object base;
    hp_optimizer *optimizer;
    hp_summed_loss loss;
    void *payload;
    hp_destructor destroy;
    span share; /* of the micro-batches */
    buckets *buckets;
    tensor **weights; /* borrowed, for each slot */
    tensor **grads;   /* likewise */
    metrics metrics;
};
