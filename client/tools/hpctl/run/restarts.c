/* Decides each worker's outcome from its exit status, and from what hpd says of it and of the job.
 */
#include "hpctl/run/restarts.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "common/program/flags.h"
#include "common/program/must.h"

enum { SHELL_SIGNAL_BASE = 128 };

static bool has_exited_with(const local_worker *ended, int code) {
    return WIFEXITED(ended->status) && WEXITSTATUS(ended->status) == code;
}

bool local_worker_was_killed(const local_worker *ended) {
    int code = WEXITSTATUS(ended->status);
    return WIFSIGNALED(ended->status) ||
           (code > SHELL_SIGNAL_BASE && code < SHELL_SIGNAL_BASE + NSIG);
}

void restarts_note_start(local_worker *worker) {
    *worker = (local_worker){.rank = worker->rank,
                             .ticket = worker->ticket + 1,
                             .restarts = worker->restarts,
                             .is_running = true,
                             .state = HPD__WORKER__STATE__RESERVED};
}

/* An error before the worker has joined, as in its settings, would only come again. */
void restarts_note_end(const restarts *self, local_worker *ended, int status, const char *cause) {
    ended->is_running = false;
    ended->status = status;
    ended->cause = phrase_format("%s", cause);
    ended->awaits_outcome = true;
    bool is_meant = has_exited_with(ended, EXIT_SUCCESS) || has_exited_with(ended, EXIT_USAGE) ||
                    has_exited_with(ended, EXIT_STOPPED);
    ended->is_restartable = !is_meant && (local_worker_was_killed(ended) || ended->has_joined ||
                                          self->policy.takes_any_error);
}

void restarts_forbid(restarts *self) {
    self->policy.left = 0;
    self->policy.may_start_over = false;
}

bool restarts_would_replace(const restarts *self, const local_worker *worker) {
    return (worker->is_running || worker->is_restartable) && self->policy.left > 0 &&
           worker->restarts < self->policy.most_each;
}

void restarts_report(const restarts *self, Hpd__LauncherReport *report) {
    report->n_workers = (size_t)self->count;
    report->workers =
        must_allocate(report->n_workers, sizeof(Hpd__Launched *) + sizeof(Hpd__Launched));
    Hpd__Launched *told = (Hpd__Launched *)(report->workers + report->n_workers);
    FOR_EACH_LOCAL_WORKER (each, self) {
        hpd__launched__init(told);
        told->rank = each->rank;
        told->ticket = each->ticket;
        told->cause = each->cause.text;
        told->may_restart = restarts_would_replace(self, each);
        report->workers[each - self->workers] = told++;
    }
    report->may_start_over = self->policy.may_start_over;
    report->may_shrink = self->policy.may_shrink;
}

/* The arrays come off the wire, and the caller has checked only the length of `states`. */
void restarts_take_answer(restarts *self, const Hpd__LauncherReply *answer) {
    const Hpd__Job *job = answer->job;
    self->state = job->state;
    self->phase = job->phase;
    self->is_stopped = job->is_stopped;
    self->was_ordered_to_stop = job->last_commit && job->last_commit->is_stopped;
    FOR_EACH_LOCAL_WORKER (each, self) {
        size_t i = (size_t)(each - self->workers);
        each->state = answer->states[i];
        each->has_joined = each->has_joined || each->state == HPD__WORKER__STATE__JOINED ||
                           job->abandoned_generation > 0;
        each->is_expendable = i < answer->n_is_expendable && answer->is_expendable[i];
        each->is_expelled = i < answer->n_is_expelled && answer->is_expelled[i];
    }
}

/* A worker that is started again makes the job anew, and resumes from its checkpoint. One that has
 * exited by itself has most likely left the job, which may then be over; but before the training, a
 * call that hpd carried fails with it, and cannot be repeated. */
void restarts_take_unknown_job(restarts *self) {
    bool was_starting =
        self->policy.may_start_over && self->phase == HPD__PHASE__SETTING_UP &&
        (self->state == HPD__JOB__STATE__FORMING || self->state == HPD__JOB__STATE__RUNNING);
    FOR_EACH_LOCAL_WORKER (each, self) {
        if (!each->awaits_outcome || each->state == HPD__WORKER__STATE__RESTARTING)
            continue;
        bool is_lost =
            local_worker_was_killed(each) || (was_starting && has_exited_with(each, EXIT_FAILURE));
        each->state = is_lost ? HPD__WORKER__STATE__LOST : HPD__WORKER__STATE__LEFT;
        each->is_expendable = false;
    }
}

static bool is_training(const restarts *self) {
    return self->state == HPD__JOB__STATE__RUNNING && self->phase == HPD__PHASE__PROTECTED;
}

static bool is_over(const restarts *self) {
    return self->state == HPD__JOB__STATE__FINISHED ||
           (self->state == HPD__JOB__STATE__RUNNING && self->phase == HPD__PHASE__CLOSING);
}

bool restarts_is_cancelled(const restarts *self) {
    return self->state == HPD__JOB__STATE__FINISHED && self->is_stopped &&
           self->phase == HPD__PHASE__SETTING_UP;
}

/* A job that has lost a worker before it trains has failed by now, or is about to start over. */
static bool takes_workers(const restarts *self) {
    bool is_starting =
        self->state == HPD__JOB__STATE__FORMING ||
        (self->state == HPD__JOB__STATE__RUNNING && self->phase == HPD__PHASE__SETTING_UP);
    return is_training(self) || (is_starting && self->policy.may_start_over);
}

/* Whether the stop that the launcher has passed on came before the worker had anything to save. */
static bool was_stopped_early(const restarts *self, const local_worker *ended) {
    bool had_state = self->phase != HPD__PHASE__SETTING_UP && !ended->is_expendable;
    return WIFSIGNALED(ended->status) && WTERMSIG(ended->status) == self->stop_signal &&
           self->policy.is_hptrain && !had_state;
}

static outcome suggest_outcome(const restarts *self, const local_worker *ended) {
    if (has_exited_with(ended, EXIT_SUCCESS))
        return OUTCOME_SUCCEEDED;
    return has_exited_with(ended, EXIT_STOPPED) || was_stopped_early(self, ended) ? OUTCOME_STOPPED
                                                                                  : OUTCOME_FAILED;
}

static outcome find_outcome(const restarts *self, const local_worker *ended) {
    outcome suggested = suggest_outcome(self, ended);
    bool has_left = ended->state == HPD__WORKER__STATE__LEFT;
    bool has_run = is_training(self) || is_over(self);
    if (ended->state == HPD__WORKER__STATE__DISMISSED || restarts_is_cancelled(self) ||
        (suggested == OUTCOME_SUCCEEDED && has_run && !has_left))
        return OUTCOME_EXCUSED;
    if (suggested != OUTCOME_FAILED)
        return suggested;
    /* A program that does not heed `should_stop` may take the dismissal for an error. */
    if (has_left && has_run && self->was_ordered_to_stop)
        return OUTCOME_EXCUSED;
    /* Another program may have had work to do after its training. */
    bool had_no_more_work = ended->is_expendable || ended->is_leftover ||
                            (self->policy.is_hptrain && local_worker_was_killed(ended));
    bool is_outlived = takes_workers(self) || self->state == HPD__JOB__STATE__FORMING ||
                       (is_over(self) && had_no_more_work);
    return is_outlived ? OUTCOME_LOST : OUTCOME_FAILED;
}

static void set_outcome(local_worker *ended, outcome found) {
    ended->awaits_outcome = false;
    ended->is_restartable = false;
    ended->outcome = found;
}

/* A start that is given up costs one restart, that of the worker that was lost. */
bool restarts_decide(restarts *self, local_worker *ended) {
    if (ended->state == HPD__WORKER__STATE__RESTARTING && self->policy.may_start_over &&
        takes_workers(self))
        return true;
    if (ended->state == HPD__WORKER__STATE__LOST && restarts_would_replace(self, ended) &&
        takes_workers(self)) {
        self->policy.left--;
        ended->restarts++;
        return true;
    }
    if (ended->is_restartable) /* hpd may count on that restart, and has to hear of it first */
        ended->is_restartable = false;
    else
        set_outcome(ended, find_outcome(self, ended));
    return false;
}

void restarts_decide_alone(const restarts *self, local_worker *ended) {
    set_outcome(ended, suggest_outcome(self, ended));
}

/* A lost worker that is only cut off from hpd comes back by itself. */
bool restarts_should_kill(const restarts *self, const local_worker *held, bool is_frozen) {
    if (!held->is_running || self->state == HPD__JOB__STATE__FAILED)
        return false;
    if (held->state == HPD__WORKER__STATE__RESTARTING)
        return true;
    return is_frozen && held->state == HPD__WORKER__STATE__LOST && held->is_expendable &&
           takes_workers(self) && (restarts_would_replace(self, held) || self->policy.may_shrink);
}

int64_t restarts_count(const restarts *self, outcome wanted) {
    int64_t count = 0;
    FOR_EACH_LOCAL_WORKER (each, self)
        count += each->outcome == wanted;
    return count;
}

static int status_of_failures(const restarts *self, outcome counted) {
    FOR_EACH_LOCAL_WORKER (each, self)
        if (each->outcome == counted && !has_exited_with(each, EXIT_USAGE))
            return EXIT_FAILURE;
    return EXIT_USAGE;
}

/* A worker that was stopped while it waited for a place does not speak for a job that came to its
 * end.
 */
static bool has_stopped_worker(const restarts *self) {
    bool is_complete = is_over(self) && !self->is_stopped;
    FOR_EACH_LOCAL_WORKER (each, self)
        if (each->outcome == OUTCOME_STOPPED &&
            (each->state == HPD__WORKER__STATE__LEFT || !is_complete))
            return true;
    return false;
}

/* If none of its workers has seen the job's end, the launcher tells how the job stands. */
int restarts_exit_status(const restarts *self) {
    if (restarts_count(self, OUTCOME_FAILED) > 0)
        return status_of_failures(self, OUTCOME_FAILED);
    if (has_stopped_worker(self))
        return EXIT_STOPPED;
    if (restarts_count(self, OUTCOME_SUCCEEDED) > 0 &&
        (self->state != HPD__JOB__STATE__FAILED || restarts_count(self, OUTCOME_LOST) == 0))
        return EXIT_SUCCESS;
    if (self->state == HPD__JOB__STATE__FAILED)
        return EXIT_FAILURE;
    if (is_over(self) || self->is_stopped)
        return self->is_stopped ? EXIT_STOPPED : EXIT_SUCCESS;
    return restarts_count(self, OUTCOME_LOST) > 0 ? status_of_failures(self, OUTCOME_LOST)
                                                  : EXIT_STOPPED;
}
