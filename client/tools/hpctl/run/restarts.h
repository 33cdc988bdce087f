/* Decides what the end of a worker means: whether it is started again, and how `hpctl run` exits.
 * It does no I/O and reads no clock, so that the simulator runs it too. */
#pragma once

#include "common/text/text.h"
#include "proto/hpd.pb-c.h"

/* The exit status of a program that has stopped before its end, and saved. */
enum { EXIT_STOPPED = 3 };

enum { USUAL_RESTARTS_EACH = 3 };

typedef enum outcome {
    OUTCOME_OPEN,
    OUTCOME_SUCCEEDED,
    OUTCOME_STOPPED,
    OUTCOME_EXCUSED, /* it had no part in the job's end, as when it was drained */
    OUTCOME_LOST,    /* it died, and the job has outlived it */
    OUTCOME_FAILED
} outcome;

/* A rank of this launch, and the latest process that was started for it. */
typedef struct local_worker {
    uint32_t rank;
    uint64_t ticket;
    int64_t restarts; /* how many it has used */

    bool is_running;
    bool has_joined;
    bool is_leftover;    /* the launcher has killed it, as it could have no more part */
    int status;          /* as from waitpid, once it has ended */
    phrase cause;        /* of its end, in words */
    bool awaits_outcome; /* it has ended, and hpd is yet to say what that means */
    bool is_restartable; /* for all that is known before hpd's reply */
    outcome outcome;

    /* As hpd last said: */
    Hpd__Worker__State state;
    bool is_expendable;
    bool is_expelled;
} local_worker;

/* The flags of `hpctl run`, as they bear on a loss. */
typedef struct restart_policy {
    int64_t left;         /* for all ranks together */
    int64_t most_each;    /* for one rank */
    bool takes_any_error; /* any failure is restarted, even before the worker has joined */
    bool may_start_over;  /* this and the next are as in a LauncherReport */
    bool may_shrink;
    bool is_hptrain; /* its results are on disk when its training is over */
} restart_policy;

typedef struct restarts {
    restart_policy policy;
    local_worker *workers;
    int64_t count;
    int stop_signal; /* that the launcher has had and passed on, or 0 */

    /* Of the job, as hpd last said: */
    Hpd__Job__State state;
    Hpd__Phase phase;
    bool is_stopped;
    bool was_ordered_to_stop;
} restarts;

/* Takes note of a new process for the worker, which gets the next ticket. */
void restarts_note_start(local_worker *worker);

/* Takes note that the worker's process has ended. `cause` completes "rank 1 ...". */
void restarts_note_end(const restarts *self, local_worker *ended, int status, const char *cause);

/* Allows no more restarts, as the launcher is on its way out. */
void restarts_forbid(restarts *self);

/* Whether the worker's process would be replaced, if it were lost or since it is. */
bool restarts_would_replace(const restarts *self, const local_worker *worker);

/* Fills in the workers and promises of a report. Its `workers` is one block from malloc. */
void restarts_report(const restarts *self, Hpd__LauncherReport *report);

/* Takes hpd's answer to the latest report. It has a job, and a state for each worker. */
void restarts_take_answer(restarts *self, const Hpd__LauncherReply *answer);

/* Takes it that hpd has lost the job with its state, and that no worker is left to tell of it. */
void restarts_take_unknown_job(restarts *self);

/* Decides on a worker that awaits its outcome, after either of the last two functions: true if it
 * is to be started again. Otherwise it has its outcome, or goes on waiting for the answer to one
 * more report. */
bool restarts_decide(restarts *self, local_worker *ended);

/* Gives a worker that awaits its outcome the one that its exit status suggests. */
void restarts_decide_alone(const restarts *self, local_worker *ended);

/* Whether the worker's process is to be killed, so that the job need not wait for it. */
bool restarts_should_kill(const restarts *self, const local_worker *held, bool is_frozen);

/* Whether the job was stopped before it had begun to train, and so had nothing to save. */
bool restarts_is_cancelled(const restarts *self);

int64_t restarts_count(const restarts *self, outcome wanted);

/* Whether a worker has died of a signal, or is a shell that says so of its command. */
bool local_worker_was_killed(const local_worker *ended);

/* The exit status of `hpctl run`, once every worker has its outcome. */
int restarts_exit_status(const restarts *self);

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is one that it declares
#define FOR_EACH_LOCAL_WORKER(name, owner) \
    for (local_worker *name = (owner)->workers; name < (owner)->workers + (owner)->count; name++)
// NOLINTEND(bugprone-macro-parentheses)
