/* The inside of a trainer, and the parts that it has for its place among the active workers. */
#pragma once

#include "parallel/reconfigure.h"
#include "train/executor.h"
#include "train/metrics.h"
#include "train/recovery/recovery.h"
#include "train/snapshot.h"
#include "train/state_transfer.h"

/* The states to which a job may roll back. */
enum { ROLLBACK_TO_START, ROLLBACK_TO_CHECKPOINT, ROLLBACK_TARGETS };

struct hp_trainer {
    object base;
    hp_ctx *context;
    job *job;                /* it holds a reference */
    hp_optimizer *optimizer; /* it holds a reference */
    hp_destructor destroy;
    hp_restorer restore;
    hp_token_counter count_tokens; /* or NULL */
    executor work;                 /* the trainer holds a reference to each of its parts */
    pipeline_schedule schedule;
    int64_t micro_batches;
    int64_t steps; /* of the whole run, or 0 */
    metrics metrics;
    hp_checkpoints *checkpoints; /* it holds a reference; or NULL */
    int64_t checkpoint_every;
    hp_checkpoints_save_options saving;
    int64_t audit_every;   /* 0 for never */
    hp_validator validate; /* or NULL */
    int64_t validate_every;
    bool validates_at_start;
    bool has_best_swapped_in;        /* so the model does not have the state of the last commit */
    struct training_step *undecided; /* that this worker has voted for, with no decision yet */
    double update_seconds;           /* of the last step */

    recovery recovery;
    /* What the callbacks of `recovery` keep: */
    kept_state kept;
    model_snapshot as_recovered; /* until the worker has come to the pending operation */
    settings_snapshot *rollback_settings[ROLLBACK_TARGETS];
    /* When a rollback began to wait for the hosts that hold its checkpoint, or 0. */
    double waits_for_holders_since;
    int64_t steps_saved_alone; /* of the latest emergency save, or 0 */
    bool has_saved_last;       /* after the error that has ended its part in the job */
};

/* Checks a caller's count of micro-batches, and turns 0 into the default. */
bool trainer_read_micro_batches(hp_ctx *c, int64_t *count);

/* Whether the model can take a step, as it could when the trainer was made. */
bool trainer_prepare(hp_ctx *c, const hp_trainer *self);

/* Which of a replica's parts of the state this worker holds. */
replica_part trainer_own_part(const hp_trainer *self);

/* Makes what depends on the worker's place: its range of micro-batches, its pipeline schedule and
 * its gradient buckets. */
bool trainer_make_parts(hp_ctx *c, hp_trainer *self);
void trainer_free_parts(hp_ctx *c, hp_trainer *self);
