/* What a run has done so far, and what follows from its validations: the best weights, and when to
 * stop early. docs/results.md has an example.
 *
 * All of it needs an optimizer that was made with `keeps_history`. The history is then a part of
 * the state: checkpoints hold it, a newcomer gets it, and a rollback takes it back. */
#pragma once

#include "hp/trainer.h"

/* The most points that a history has of steps, and of validations. When they are full, neighbours
 * are merged, so a point is the mean of 1, 2, 4 or more consecutive ones. */
#define HP_HISTORY_POINTS 2048

/* The mean of `count` steps or validations. This struct never grows. */
typedef struct hp_history_point {
    int64_t step; /* the last of them, from 1; for a validation, the steps done before it */
    int64_t count;
    double loss;
    double grad_norm;     /* 0 in a validation */
    double learning_rate; /* 0 in a validation */
} hp_history_point;

typedef struct hp_history {
    uint64_t size;
    int64_t steps_done; /* of the job, which a newcomer's program may have yet to come to */
    const hp_history_point *steps; /* but for those that were skipped */
    int64_t step_count;
    const hp_history_point *validations;
    int64_t validation_count;
    /* The first validation with the lowest loss. Its step is -1 if none has had a finite loss. */
    int64_t best_step;
    double best_loss;
} hp_history;

/* Describes the history, whose points last until the trainer's next call. Any worker can ask alone.
 * Decide on the result of hp_trainer_validate instead, which a newcomer gets in its turn. */
HP_API hp_status hp_trainer_history(hp_ctx *c, const hp_trainer *trainer, hp_history *history);

typedef struct hp_validation {
    uint64_t size;
    int64_t step; /* the steps done; -1 if there is no result */
    double loss;
    /* The validations in a row, up to this one, whose loss was not below the lowest before them. It
     * is the counter of the EarlyStoppingCallback of `transformers`, so a validation before the
     * first step takes no part. */
    int64_t without_improvement;
} hp_validation;

/* Validates, if the trainer's options make that due after the steps done. Every worker calls it,
 * before each step and after the last. A validation that the history has is not made again.
 *
 * There is no result if none is due, if a stop abandons it, and in a worker that has just joined
 * for one that the job made before its last step. */
HP_API hp_status hp_trainer_validate(hp_ctx *c, hp_trainer *trainer, hp_validation *result);

/* Writes a run's results, as with hp_model_save, and changes no weight. Every worker calls it, with
 * the loss function's payload. `weights_hash` is that of hp_trainer_finish. */
typedef void (*hp_exporter)(hp_ctx *c, void *payload, uint64_t weights_hash);

/* Calls `exporter` as one operation: if a worker is lost, all call it again, so that one leader
 * writes everything. A worker that comes to it after the others have finished it calls nothing.
 * Under an optimizer with `keeps_best`, the model has the best weights meanwhile. */
HP_API hp_status hp_trainer_export(hp_ctx *c, hp_trainer *trainer, hp_exporter exporter);
