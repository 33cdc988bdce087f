/* The inside of a trainer. */
#pragma once

#include "train/executor.h"
#include "train/metrics.h"

struct hp_trainer {
    object base;
    hp_optimizer *optimizer;
    hp_destructor destroy;
    executor work; /* it holds a reference to each of its parts */
    timetable order;
    metrics metrics;
    hp_checkpoints *checkpoints; /* counted, or NULL */
    int64_t checkpoint_every;
    hp_save_options saving;
    atomic_bool is_asked_to_stop;
};

/* Checks a caller's count, and turns 0 into the default. */
bool trainer_read_micro_batches(hp_ctx *c, int64_t *count);

/* Whether the model can take a step, as it could when the trainer was made. */
bool trainer_prepare(hp_ctx *c, const hp_trainer *self);
