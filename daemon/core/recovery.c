/* Decides when a job starts, regroups, waits and ends. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/core/handlers.h"

enum { MOST_RECOVERIES = 3 };

/* How long a job that could start waits for the rest of its workers. */
static const double LAST_CALL_SECONDS = 3;

/* How long a worker that has lost only its connection takes to be back, at most. */
static const double RECONNECTION_SECONDS = 1;

static void ask_for_generation(core *self, job *troubled, const char *cause, bool counts) {
    if (*troubled->upheaval.text)
        return;
    if (counts && troubled->info.recoveries++ == MOST_RECOVERIES)
        job_fail(self, troubled,
                 "%d recoveries in a row have not brought it past step %" PRIu64 ", and now %s",
                 MOST_RECOVERIES, troubled->info.furthest_step, cause);
    failure_format(&troubled->upheaval, "%s", cause);
}

/* The workers of a host go one by one, and all that is one recovery. */
void recovery_begin(core *self, job *troubled, const char *cause) {
    ask_for_generation(self, troubled, cause, job_is_settled(troubled));
}

void recovery_relink(core *self, job *troubled, int32_t rank, const char *cause) {
    if (!job_is_protected(troubled)) {
        job_fail(self, troubled, "%s", cause);
    } else if (!*troubled->upheaval.text) {
        events_add(self, troubled, (occurrence){HPD__EVENT__KIND__RELINKED, rank, true}, "%s",
                   cause);
        ask_for_generation(self, troubled, cause, true);
    }
}

/* A paused job, and one in a recovery, get a verdict that tells the stop without this. */
void recovery_abandon_step(core *self, job *stopped) {
    if (stopped->info.is_stopped && job_is_protected(stopped) && job_is_settled(stopped) &&
        !stopped->info.last->is_stopped && !stopped->ballot.is_held)
        ask_for_generation(self, stopped, "the job is to stop", false);
}

void recovery_await_newcomer(core *self, job *waiting, const char *reason) {
    if (!job_is_protected(waiting) || job_is_settled(waiting))
        return;
    waiting->ballot.opened_at = self->now; /* donors have voted already */
    if (*reason)
        events_add(self, waiting, (occurrence){.kind = HPD__EVENT__KIND__WAITING, .rank = NO_RANK},
                   "%s", reason);
    if (crew_should_change(waiting))
        ask_for_generation(self, waiting, crew_describe_change(waiting).text, false);
}

static bool is_on_its_way(const worker *seat) {
    return seat->info.state == HPD__WORKER__STATE__RESERVED ||
           (seat->info.state == HPD__WORKER__STATE__LOST && seat->may_restart);
}

static bool is_absent(const worker *seat) {
    return !worker_is_present(seat);
}

/* A job that starts without all its workers has only newcomers, which set up alone. */
static void review_forming(core *self, job *forming) {
    uint32_t present = job_count(forming, worker_is_present);
    double waited = self->now - forming->first_joined_at;
    bool is_full = present == forming->info.world_size;
    bool will_do = present >= job_min_workers(forming) && waited > LAST_CALL_SECONDS &&
                   job_count(forming, is_on_its_way) == 0;
    if (!is_full && !will_do) {
        /* A job has no timeout until somebody waits in it. */
        if (forming->info.timeout > 0 && waited > forming->info.timeout)
            job_fail(self, forming, "%s did not join within %g s (HP_TIMEOUT)",
                     job_list_ranks(forming, is_absent).text, forming->info.timeout);
        return;
    }
    forming->info.state = HPD__JOB__STATE__RUNNING;
    forming->info.phase = is_full ? HPD__PHASE__SETTING_UP : HPD__PHASE__PROTECTED;
    forming->info.is_declared = false;
    meshes_place_declared(self, forming);
    events_add(self, forming, (occurrence){HPD__EVENT__KIND__STARTED, NO_RANK},
               "started on %u of %u workers", present, forming->info.world_size);
    generation_start(self, forming, "the job has started");
}

static bool may_be_alive(const worker *seat) {
    return seat->info.state == HPD__WORKER__STATE__LOST && !seat->has_exited &&
           !seat->info.is_expelled;
}

/* A launcher would have told of a death. */
static bool may_come(const worker *seat) {
    return worker_is_present(seat) || is_on_its_way(seat) ||
           (may_be_alive(seat) && seat->launcher) ||
           (seat->info.state == HPD__WORKER__STATE__LOST && seat->may_return);
}

static bool may_bring_state_back(const worker *seat) {
    return may_come(seat) && !worker_is_present(seat) && seat->may_return;
}

static bool is_setting_up(const worker *seat) {
    return worker_is_present(seat) && !seat->is_ready;
}

/* Whether it could go on, but is about to have more of its state to go on with. */
static bool is_gathering(const core *self, const job *waiting) {
    if (!waiting->info.last && job_count(waiting, is_setting_up) > 0)
        return self->now - waiting->short_since < waiting->info.timeout;
    return self->now < waiting->gathers_until && job_count(waiting, may_bring_state_back) > 0;
}

static const char *describe_end_of_wait(const job *waiting) {
    if (waiting->info.is_stopped)
        return "the job is to stop, and so waits no longer";
    return waiting->info.last ? "the job has enough workers again" : "the job has started";
}

static void review_waiting(core *self, job *waiting) {
    failure shortage;
    free(crew_choose(waiting, &shortage));
    if (!*shortage.text && !is_gathering(self, waiting)) {
        generation_start(self, waiting, describe_end_of_wait(waiting));
        return;
    }
    if (*shortage.text)
        job_set_text(&waiting->info.shortage, shortage.text);
    bool may_reconnect = job_count(waiting, may_be_alive) > 0 &&
                         self->now - waiting->disconnected_at < RECONNECTION_SECONDS;
    if (job_count(waiting, may_come) == 0 && !may_reconnect)
        job_fail(self, waiting, "%s, and no worker is left", waiting->cause.text);
    else if (waiting->info.is_stopped && *shortage.text)
        job_fail(self, waiting, "it was stopped while it had %s", shortage.text);
    else if (self->now - waiting->short_since > waiting->info.timeout)
        job_fail(self, waiting, "%s; it has waited %g s (HP_TIMEOUT) with %s", waiting->cause.text,
                 waiting->info.timeout, waiting->info.shortage);
}

static void review_protected(core *self, job *running) {
    if (*running->upheaval.text)
        generation_start(self, running, running->upheaval.text);
    if (*running->info.shortage)
        review_waiting(self, running);
    FOR_EACH_WORKER (each, running)
        if (worker_is_present(each) && each->info.is_draining && !worker_is_member(each) &&
            !each->holds_state)
            departure_dismiss(self, running, each, "was drained");
}

static void review_unprotected(core *self, job *running) {
    *running->upheaval.text = '\0';
    FOR_EACH_WORKER (each, running)
        if (worker_is_present(each) && !worker_is_member(each))
            departure_dismiss(self, running, each,
                              "is not needed, as the job takes no more workers");
    if (job_count(running, worker_is_present) == 0)
        job_finish(self, running);
}

void recovery_review(core *self, job *reviewed) {
    if (job_is_live(reviewed) && reviewed->roll_call_ends > 0)
        roll_call_check(self, reviewed);
    if (!job_is_live(reviewed) || reviewed->roll_call_ends > 0)
        return;
    if (reviewed->info.state == HPD__JOB__STATE__FORMING) {
        review_forming(self, reviewed);
        return;
    }
    if (!*reviewed->upheaval.text || !job_is_protected(reviewed))
        vote_check(self, reviewed);
    if (job_is_protected(reviewed))
        review_protected(self, reviewed);
    else if (job_is_live(reviewed))
        review_unprotected(self, reviewed);
}
