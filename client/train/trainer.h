/* The inside of a trainer. */
#pragma once

#include <inttypes.h>

#include "train/agenda.h"
#include "train/anchor.h"
#include "train/executor.h"
#include "train/heal.h"
#include "train/metrics.h"

enum { ANCHOR_OF_START, ANCHOR_OF_CHECKPOINT, ANCHORS };

struct hp_trainer {
    object base;
    job *job; /* counted */
    hp_optimizer *optimizer;
    hp_destructor destroy;
    hp_restorer restore;
    executor work; /* it holds a reference to each of its parts */
    int64_t micro_batches;
    timetable order;
    metrics metrics;
    hp_checkpoints *checkpoints; /* counted, or NULL */
    int64_t checkpoint_every;
    hp_checkpoints_save_options saving;
    int64_t audit_every; /* 0 for never */
    atomic_bool is_asked_to_stop;
    agenda agenda;
    double update_seconds; /* of the last step */
    double last_loss; /* of a step that this worker has taken since its last recovery, or NaN */

    /* While it is its job's guardian: */
    guardian guard;
    position own;
    worth has;
    stash kept;
    keepsake as_recovered; /* until the worker has come to the pending act */
    anchor *anchors[ANCHORS];
    bool is_ready; /* hpd knows that it can take the job's state */
};

static inline bool trainer_guards(const hp_trainer *self) {
    return self->job && self->job->guardian == &self->guard;
}

/* Checks a caller's count, and turns 0 into the default. */
bool trainer_read_micro_batches(hp_ctx *c, int64_t *count);

/* Whether the model can take a step, as it could when the trainer was made. */
bool trainer_prepare(hp_ctx *c, const hp_trainer *self);

/* What depends on the worker's place in the crew. */
bool trainer_make_parts(hp_ctx *c, hp_trainer *self);
void trainer_free_parts(hp_ctx *c, hp_trainer *self);

/* ---- agreement.c ---- */

/* Fails the job if workers differ in their models or settings, and sets the agenda's `start`. */
bool agreement_reach(hp_ctx *c, hp_trainer *self);

/* ---- guard.c ---- */

/* Tells hpd of the trainer, which becomes the guardian of a job that has had no other. */
bool guard_enlist(hp_ctx *c, hp_trainer *self);
void guard_resign(hp_trainer *self);

/* ---- recovery.c ---- */

/* Returns once the worker is in a crew that has the job's state, through any number of generations;
 * or with the error that has ended its part in the job. The context may hold the interruption. */
bool recovery_run(hp_ctx *c, hp_trainer *self);

/* ---- rollback.c ---- */

/* The crew finds an earlier state, as part of the last is lost. It gives what `source` is. */
bool rollback_run(hp_ctx *c, hp_trainer *self, const healing *crew, agenda *next, phrase *source);

/* What the job has to come back to, should it now go back. Its `steps_done` is 0 if this worker
 * cannot tell. */
witness rollback_testify(hp_ctx *c, const hp_trainer *self);

/* Before an act. If the job is back where a rollback began, it fails unless all is as it was. */
bool rollback_check_return(hp_ctx *c, hp_trainer *self, act_kind kind);

/* ---- audit.c ---- */

/* Has hpd compare the replicas, if there are any. An odd one out ends the generation. */
bool audit_replicas(hp_ctx *c, const hp_trainer *self);

/* The same where hpd may also pause the job, or change its crew. */
bool audit_at_boundary(hp_ctx *c, const hp_trainer *self);

/* ---- step.c ---- */

/* Takes again the steps that a rollback has cost, up to where the program is. */
bool step_catch_up(hp_ctx *c, hp_trainer *self);

static inline phrase describe_hash(uint64_t hash) {
    return phrase_format("hash %016" PRIx64, hash);
}
