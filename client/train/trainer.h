/* The inside of a trainer. */
#pragma once

#include "autograd/engine.h"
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

/* Checks a caller's count, and turns 0 into the default. */
bool trainer_read_micro_batches(hp_ctx *c, int64_t *count);

/* What a loss function gave, borrowed; NULL after an error. */
tensor *trainer_check_loss(hp_ctx *c, hp_tensor result, int64_t targets);

/* Fills in the request's root, and runs it if the loss has a history. */
void trainer_run_backward(hp_ctx *c, tensor *loss, backward_request request);

/* Fails if the model has DTensors. */
bool trainer_check_plain(hp_ctx *c, hp_module *model);
