/* Where a job stands in its program, so that a newcomer can get there.
 *
 * A newcomer runs the program from the top, and the others may be waiting for it in any act. It
 * cannot jump there, since only its own code has that act's arguments. So it follows: its first
 * step returns at once as the job's last step did, and so does each act that the job has made since
 * that step, until it comes to the one that is pending. If that is a step, it goes straight there.
 */
#pragma once

#include "comm/job/retryable.h"
#include "hp/trainer.h"

enum { AGENDA_EVALUATIONS = 64 };

typedef struct position {
    int64_t turns;           /* calls for a step, which outnumber the steps after a rollback */
    int64_t steps_done;      /* as the program was told */
    int64_t done[ACT_KINDS]; /* since the last step */
} position;

/* The state with which the trainer was made. */
typedef struct origin {
    int64_t steps_done;
    uint64_t weights_hash;
    bool is_hashed;
} origin;

/* How things stood before a rollback. */
typedef struct witness {
    int64_t steps_done; /* 0 if there is nothing to come back to */
    act_kind pending;
    double loss;              /* of the last step */
    uint64_t changeable_hash; /* see train/snapshot.h */
} witness;

/* The same on every worker of the crew, and passed between them as bytes. */
typedef struct agenda {
    position reached;
    act_kind pending;
    uint64_t seed; /* these two as the pending act began */
    uint64_t stream;
    origin start;
    witness before_rollback;
    bool has_mixed_kernels; /* ever, so that a step need not give the same bits twice */
    int64_t skipped_in_a_row;
    bool is_stopped;
    /* Whether the program has changed buffers or the optimizer's groups since the last step; and
     * whether it has between any two. */
    bool has_changed_model;
    bool has_ever_changed_model;
    bool awaits_lost_steps; /* an evaluation has been left out, so that the program takes them again
                             */

    /* The results of ACT_STEP, ACT_LAST_CHECK and the latest of ACT_EVALUATION: */
    hp_step_report step;
    hp_run_report run;
    hp_evaluation evaluations[AGENDA_EVALUATIONS];
} agenda;

/* Puts the job after a step that no worker here has taken. */
void agenda_jump(agenda *self, int64_t steps_done);

/* Whether the job has got further than a worker whose program is at `own`. */
bool agenda_is_ahead(const agenda *self, const position *own);

/* Whether one position is later in the program than another. */
bool position_is_after(const position *self, const position *other);

/* Makes the act the pending one, and returns true, unless the worker is following. */
bool agenda_open(agenda *self, position *own, act_kind kind, int64_t steps_done,
                 const random_state *random);

/* If the job has gone past the act, or without it: fills its result, and returns true. */
bool agenda_replay(const agenda *self, position *own, const retryable *asked);

/* After the pending act has been committed. */
void agenda_close(agenda *self, position *own, const retryable *made);
