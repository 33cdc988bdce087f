/* The inside of a trainer. */
#pragma once

#include <inttypes.h>

#include "parallel/reconfigure.h"
#include "train/executor.h"
#include "train/metrics.h"
#include "train/recovery/replay_log.h"
#include "train/snapshot.h"
#include "train/state_transfer.h"

enum { ANCHOR_OF_START, ANCHOR_OF_CHECKPOINT, ANCHORS };

struct hp_trainer {
    object base;
    hp_ctx *context;
    job *job; /* counted */
    hp_optimizer *optimizer;
    hp_destructor destroy;
    hp_restorer restore;
    executor work; /* it holds a reference to each of its parts */
    int64_t micro_batches;
    int64_t steps; /* of the whole run, or 0 */
    pipeline_schedule order;
    metrics metrics;
    hp_checkpoints *checkpoints; /* counted, or NULL */
    int64_t checkpoint_every;
    hp_checkpoints_save_options saving;
    int64_t audit_every; /* 0 for never */
    atomic_bool is_asked_to_stop;
    bool abandons_steps;
    _Atomic double asked_to_stop_at; /* or 0, once the program has gone on all the same */
    int64_t steps_saved_alone;       /* by this worker's last attempt at that, or 0 */
    struct step *undecided; /* a step that this worker has voted for, and has no verdict on */
    agenda agenda;
    double update_seconds; /* of the last step */
    double last_loss; /* of a step that this worker has taken since its last recovery, or NaN */

    /* While it is its job's guardian: */
    recovery_handler guard;
    position own;
    worth has;
    stash kept;
    keepsake as_recovered; /* until the worker has come to the pending act */
    anchor *anchors[ANCHORS];
    uint64_t
        model_version; /* see anchor_version_changeable; as of the last call of the program's */
    bool is_cut_short; /* a loss has failed one of the program's own calls since the last step */
    double waits_for_holders_since; /* or 0 */
    bool has_saved_last;            /* after the error that has ended its part in the job */
    bool is_ready;                  /* hpd knows that it can take the job's state */
};

static inline bool trainer_guards(const hp_trainer *self) {
    return self->job && self->job->recovery_handler == &self->guard;
}

/* Whether the crew knows that it is to take no more steps or evaluations. */
static inline bool trainer_abandons(const hp_trainer *self) {
    return self->abandons_steps && self->job->is_stopped;
}

/* Checks a caller's count, and turns 0 into the default. */
bool trainer_read_micro_batches(hp_ctx *c, int64_t *count);

/* Whether the model can take a step, as it could when the trainer was made. */
bool trainer_prepare(hp_ctx *c, const hp_trainer *self);

/* Which of a replica's parts of the state this worker holds. */
replica_part trainer_own_part(const hp_trainer *self);

/* A vote of that kind, which tells hpd the steps done and the part that this worker holds. */
Hpd__Vote trainer_make_vote(const hp_trainer *self, Hpd__Vote__Kind kind);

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

/* Whether the context's error is that of a call of the program's own which a loss has failed. */
bool guard_is_cut_short(const hp_ctx *c, const hp_trainer *self);

/* Notes in the agenda whether the program has changed the model since its last call. */
void guard_note_changes(hp_ctx *c, hp_trainer *self);

/* Before a step: clears such an error, and has the worker find its place in the program anew. */
void guard_absorb_loss(hp_ctx *c, hp_trainer *self);

/* ---- last_save.c ---- */

/* If the context's error has ended the job: saves the last commit, and leaves the error as it is.
 */
void last_save_after_failure(hp_ctx *c, hp_trainer *self);

/* The same in a job that goes on, where the worker may be killed or is to give its state up. A save
 * that fails is only a warning. */
void last_save_as_precaution(hp_ctx *c, hp_trainer *self);

/* That, if a stop takes long: in a computation; and as a long_wait_handler, whose user is the
 * trainer. The latter also saves in a job that waits for workers, and has lost a checkpoint's
 * holder. */
void last_save_if_stop_is_late(hp_ctx *c, hp_trainer *self);
void last_save_in_long_wait(void *trainer);

/* For an error that has come between the trainer's calls, and with which the program gives up. */
void last_save_before_leaving(hp_ctx *c, hp_trainer *self);

/* ---- recovery.c ---- */

/* Tells hpd that the worker can take the job's state; and unless `lack` is "", that its crew waits
 * for a newcomer, as it has that. Returns false after an error, and if the job is to stop. */
bool recovery_say_ready(hp_ctx *c, hp_trainer *self, const char *lack);

/* Returns once the worker is in a crew that has the job's state, through any number of generations;
 * or with the error that has ended its part in the job. The context may hold the interruption. */
bool recovery_run(hp_ctx *c, hp_trainer *self);

/* ---- rollback.c ---- */

/* Whether a worker's disk has a sound checkpoint with more steps than the crew's state, as when a
 * host comes back after the job has gone back without it. */
bool rollback_finds_later_checkpoint(hp_ctx *c, hp_trainer *self);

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

/* For a worker that has lost hpd while it waited for a step's verdict, which others may have had.
 * If it holds only a part of the state, it applies the step, so that it has a part to fit theirs.
 */
bool step_apply_undecided(hp_ctx *c, hp_trainer *self);

static inline phrase describe_hash(uint64_t hash) {
    return phrase_format("hash %016" PRIx64, hash);
}
