/* The replay log: where a job stands in its program, and the results of its retryable operations
 * since the last step, so that a newcomer can get there.
 *
 * A newcomer runs the program from the top, and the others may be waiting for it in any operation.
 * It cannot jump there, since only its own code has that operation's arguments. So it follows: its
 * first step returns at once as the job's last step did, and so does each operation that the job
 * has run since, until it comes to the one that is pending. If that is a step, it goes straight
 * there. */
#pragma once

#include "comm/job/retryable.h"

enum {
    REPLAY_KINDS = 8,    /* of operations other than steps; the library has fewer */
    REPLAY_RESULTS = 64, /* the latest of each kind that are kept */
    REPLAY_RESULT_SIZE = 32,
    REPLAY_STEP_RESULT_SIZE = 128
};

/* The kind of a retryable operation, the same in every process: one of these two, or a hash of the
 * operation's name. */
typedef uint64_t operation_kind;
enum { OPERATION_NONE, OPERATION_STEP };

operation_kind operation_kind_of(const retryable *operation);

typedef struct operation_count {
    operation_kind kind;
    int64_t count;
} operation_count;

/* A point in the program. */
typedef struct log_position {
    int64_t step_calls;                 /* which outnumber the steps after a rollback */
    int64_t steps_done;                 /* as the program was told */
    operation_count done[REPLAY_KINDS]; /* since the last step, in the order of their first runs */
} log_position;

/* The state with which the job began to train. */
typedef struct starting_state {
    int64_t steps_done;
    uint64_t weights_hash;
    bool is_hashed;
} starting_state;

/* How the job stood before a rollback, to compare with when it has taken the lost steps again. */
typedef struct state_fingerprint {
    int64_t steps_done; /* 0 if there is nothing to come back to */
    operation_kind pending;
    double loss;           /* of the last step */
    uint64_t mutable_hash; /* of what the program may change between steps */
} state_fingerprint;

/* It is the same on every active worker, and passes between them as bytes. */
typedef struct replay_log {
    log_position reached;
    operation_kind pending; /* under way, and not yet committed */
    uint64_t seed;          /* of the random numbers, as the pending operation began */
    uint64_t stream;        /* that they were drawn from then */
    starting_state start;
    state_fingerprint before_rollback;
    int64_t skipped_in_a_row; /* steps that have counted, but changed nothing */
    bool is_stopped;          /* the program has been told that there is no further step */
    /* Whether the program has changed buffers or the optimizer's settings: since the last step, and
     * between any two steps. */
    bool has_changed_state;
    bool has_ever_changed_state;
    /* An operation has been left out, so that the program takes a rollback's lost steps again. */
    bool awaits_lost_steps;

    double step_loss;     /* as the last step has reported it, or NaN */
    bool has_step_result; /* the last step was taken in this job, not loaded from a checkpoint */
    unsigned char step_result[REPLAY_STEP_RESULT_SIZE];
    /* A ring for each entry of `reached.done`. */
    unsigned char results[REPLAY_KINDS][REPLAY_RESULTS][REPLAY_RESULT_SIZE];
} replay_log;

/* Whether one position is later in the program than another. */
bool log_position_is_after(const log_position *self, const log_position *other);

/* Puts the job after a step that no worker here has taken. */
void replay_log_jump(replay_log *self, int64_t steps_done);

/* Whether the job has got further than a worker whose program is at `own`. */
bool replay_log_is_ahead(const replay_log *self, const log_position *own);

/* Makes the operation the pending one, and returns true, unless the worker is following. */
bool replay_log_begin(replay_log *self, log_position *own, const retryable *operation,
                      int64_t steps_done, const random_state *random);

/* If the job has gone past the operation, or on without it: fills its result, and returns true. */
bool replay_log_replay(const replay_log *self, log_position *own, const retryable *operation);

/* Records the pending operation, which hpd has committed and which leaves so many steps done. */
void replay_log_commit(replay_log *self, log_position *own, const retryable *operation,
                       int64_t steps_done);
