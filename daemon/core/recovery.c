/* Decides when a job that has started regroups, waits and ends. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/handlers.h"

enum { MOST_RECOVERIES = 3 };

/* How long a worker that has lost only its connection takes to be back, at most. */
static const double RECONNECTION_SECONDS = 1;

/* Workers that freeze together are lost one by one. One that is heard so long after the loss of
 * another was not frozen with it. */
static const double OUTLIVING_SECONDS = 2;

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
    if (startup_can_repeat(self, troubled) && troubled->info.recoveries++ < MOST_RECOVERIES) {
        events_add(self, troubled, (occurrence){.kind = HPD__EVENT__KIND__RELINKED, .rank = rank},
                   "%s", cause);
        startup_repeat(self, troubled, cause);
    } else if (!job_is_protected(troubled)) {
        job_fail(self, troubled, "%s", cause);
    } else if (!*troubled->upheaval.text) {
        events_add(self, troubled,
                   (occurrence){.kind = HPD__EVENT__KIND__RELINKED, .rank = rank, .lasts = true},
                   "%s", cause);
        ask_for_generation(self, troubled, cause, true);
    }
}

/* A paused job, and one in a recovery, get a verdict that tells the stop without this. */
void recovery_abandon_step(core *self, job *stopped) {
    if (stopped->info.is_stopped && job_is_protected(stopped) && job_is_settled(stopped) &&
        !stopped->info.last_commit->is_stopped && !stopped->ballot.is_held)
        ask_for_generation(self, stopped, "the job is to stop", false);
}

void recovery_await_newcomer(core *self, job *waiting, const char *reason) {
    if (!job_is_protected(waiting) || job_is_settled(waiting))
        return;
    waiting->ballot.opened_at = self->now; /* donors have voted already */
    if (!*waiting->lack.text)
        events_add(self, waiting, (occurrence){.kind = HPD__EVENT__KIND__WAITING, .rank = NO_RANK},
                   "the job waits, as it has %s", reason);
    failure_format(&waiting->lack, "%s", reason);
    text_make_printable(waiting->lack.text, strlen(waiting->lack.text), "");
    if (crew_should_change(waiting))
        ask_for_generation(self, waiting, crew_describe_change(waiting).text, false);
}

static bool may_be_alive(const worker *slot) {
    return slot->info.state == HPD__WORKER__STATE__LOST && !slot->has_exited &&
           !slot->info.is_expelled;
}

/* A launcher would have told of a death. */
static bool may_come(const worker *slot) {
    return worker_is_present(slot) || launch_has_promised(slot) ||
           (may_be_alive(slot) && slot->launcher) ||
           (slot->info.state == HPD__WORKER__STATE__LOST && slot->may_return);
}

void recovery_give_up(core *self, job *waiting, const char *reason) {
    if (*waiting->info.shortage && waiting->roll_call_ends == 0 &&
        !crew_is_possible(waiting, job_count(waiting, may_come), &(failure){""}))
        job_fail(self, waiting, "%s; %s", waiting->cause.text, reason);
}

static bool has_live_copy(const core *self, const job *owner, const worker *lost) {
    double outlived_at = lost->heard_at + self->config.lease + OUTLIVING_SECONDS;
    FOR_EACH_WORKER (each, owner)
        if (worker_is_present(each) && each->holds_state && each->held_part != 0 &&
            each->held_part == lost->held_part && each->heard_at > outlived_at)
            return self->now >= owner->gathers_until;
    return false;
}

/* What a worker holds is unknown if it has not reported since hpd started. */
static bool holds_nothing(const worker *slot) {
    return slot->joined_at > 0 && !slot->holds_state;
}

bool recovery_can_spare(const core *self, const job *owner, const worker *slot) {
    if (slot->info.state != HPD__WORKER__STATE__LOST || owner->roll_call_ends > 0)
        return false;
    if (owner->info.state == HPD__JOB__STATE__FORMING)
        return !owner->may_be_running;
    if (job_is_settled(owner))
        return !worker_is_member(slot); /* the job has gone on without it */
    return job_is_protected(owner) && (holds_nothing(slot) || has_live_copy(self, owner, slot));
}

static bool may_bring_state_back(const worker *slot) {
    return may_come(slot) && !worker_is_present(slot) && slot->may_return;
}

static bool is_setting_up(const worker *slot) {
    return worker_is_present(slot) && !slot->is_ready;
}

/* Its launcher vouches that it is alive, so it is frozen or cut off for now. */
static bool may_keep_only_copy(const core *self, const job *owner, const worker *slot) {
    bool is_vouched_for = slot->launcher && self->now - slot->attended_at < self->config.lease;
    if (!may_be_alive(slot) || !slot->may_return || !is_vouched_for || holds_nothing(slot))
        return false;
    FOR_EACH_WORKER (each, owner)
        if (worker_is_present(each) && each->holds_state &&
            (slot->held_part == 0 || each->held_part == slot->held_part))
            return false;
    return true;
}

/* Whether it could go on, but is about to have more of its state to go on with. */
static bool is_gathering(const core *self, const job *waiting) {
    if (!waiting->info.last_commit && job_count(waiting, is_setting_up) > 0)
        return self->now - waiting->short_since < waiting->info.timeout;
    FOR_EACH_WORKER (each, waiting)
        if (may_keep_only_copy(self, waiting, each) && !waiting->info.is_stopped &&
            self->now - waiting->short_since < waiting->info.timeout)
            return true;
    return self->now < waiting->gathers_until && job_count(waiting, may_bring_state_back) > 0;
}

static const char *describe_end_of_wait(const job *waiting) {
    if (waiting->info.is_stopped)
        return "the job is to stop, and so waits no longer";
    return waiting->info.last_commit ? "the job has enough workers again" : "the job has started";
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

static bool is_written_off(const worker *slot) {
    return slot->may_shrink && slot->has_exited && !slot->may_restart;
}

/* Where nobody has set a minimum, a job waits for restarts, and goes on when they are used up. */
static void shrink(core *self, job *running) {
    uint32_t left = running->info.world_size - job_count(running, is_written_off);
    bool has_own_minimum = running->info.min_workers > 0 && !running->has_shrunk;
    if (has_own_minimum || left == 0 || left >= job_min_workers(running))
        return;
    running->info.min_workers = left;
    running->has_shrunk = true;
    records_store_job(self, running);
}

static void review_protected(core *self, job *running) {
    shrink(self, running);
    if (*running->upheaval.text)
        generation_start(self, running, running->upheaval.text);
    if (*running->info.shortage)
        review_waiting(self, running);
    FOR_EACH_WORKER (each, running)
        if (worker_is_present(each) && each->info.is_draining && !worker_is_member(each) &&
            !each->holds_state && !*running->info.shortage)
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
        startup_review(self, reviewed);
        return;
    }
    if (!*reviewed->upheaval.text || !job_is_protected(reviewed))
        vote_check(self, reviewed);
    if (job_is_protected(reviewed))
        review_protected(self, reviewed);
    else if (reviewed->info.state == HPD__JOB__STATE__RUNNING)
        review_unprotected(self, reviewed);
}
