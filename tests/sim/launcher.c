/* Starts the workers, and starts them again: what `hpctl run` does with real processes. */
#include "launcher.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "network.h"
#include "process.h"
#include "referee.h"

static const double REPORT_SECONDS = 0.5;
static const double REBUILDING_SECONDS = 2;
static const uint64_t FIRST_TICKET = (uint64_t)77 << TICKET_COUNT_BITS;

static void send(world *w, Hpd__Request *request) {
    request->id = ++w->launcher.last_id;
    channel_send(w, w->launcher.base.current, wire_pack_request(request));
}

static void reserve(world *w) {
    Hpd__Reserve wanted = HPD__RESERVE__INIT;
    wanted.job = (char *)JOB_NAME;
    wanted.world_size = w->size;
    wanted.count = w->size;
    wanted.min_workers = w->min_workers;
    wanted.may_start_over = w->launcher.restarts.policy.may_start_over;
    send(w, WIRE_REQUEST(RESERVE, reserve, &wanted));
}

static void send_report(world *w) {
    Hpd__LauncherReport report = HPD__LAUNCHER_REPORT__INIT;
    report.job_id = w->launcher.job_id;
    report.job = (char *)JOB_NAME;
    restarts_report(&w->launcher.restarts, &report);
    send(w, WIRE_REQUEST(LAUNCHER_REPORT, launcher_report, &report));
    free(report.workers);
}

static void note_change(launcher *self) {
    self->first_current_id = self->last_id + 1;
    self->speaks_at = 0;
}

static void start(world *w, local_worker *vacant) {
    restarts_note_start(vacant);
    w->launcher.latest[vacant->rank] = process_start(w, vacant->rank, vacant->ticket);
    note_change(&w->launcher);
}

static void reap(launcher *self) {
    FOR_EACH_LOCAL_WORKER (each, &self->restarts) {
        const process *latest = self->latest[each->rank];
        if (latest->stage != GONE || !each->is_running)
            continue;
        bool was_killed = latest->has_failed && !latest->session.failed;
        int status = was_killed ? W_EXITCODE(0, SIGKILL) : W_EXITCODE(latest->has_failed, 0);
        restarts_note_end(&self->restarts, each, status, "has exited");
        note_change(self);
    }
}

static void apply_restart_policy(world *w) {
    launcher *self = &w->launcher;
    FOR_EACH_LOCAL_WORKER (each, &self->restarts) {
        process *latest = self->latest[each->rank];
        bool is_frozen = latest->base.frozen_until > w->now;
        if (latest->stage != GONE && restarts_should_kill(&self->restarts, each, is_frozen)) {
            referee_see_replacement(w, latest);
            process_end(w, latest, true);
        }
        if (!each->awaits_outcome)
            continue;
        note_change(self);
        if (restarts_decide(&self->restarts, each))
            start(w, each);
    }
}

static void take_answer(world *w, const Hpd__LauncherReply *answer) {
    launcher *self = &w->launcher;
    if (answer->job || self->unknown_since == 0)
        self->unknown_since = answer->job ? 0 : w->now;
    if (answer->job) {
        self->job_id = answer->job->id;
        restarts_take_answer(&self->restarts, answer);
        apply_restart_policy(w);
    } else if (w->now - self->unknown_since > REBUILDING_SECONDS) {
        restarts_take_unknown_job(&self->restarts);
        apply_restart_policy(w);
    }
}

static void take_ranks(world *w, const Hpd__Reserved *reserved) {
    launcher *self = &w->launcher;
    self->job_id = reserved->job_id;
    self->restarts.workers = self->workers;
    self->restarts.count = w->size;
    for (uint32_t rank = 0; rank < w->size; rank++) {
        self->workers[rank] = (local_worker){.rank = rank, .ticket = FIRST_TICKET};
        start(w, &self->workers[rank]);
    }
}

static void listen(world *w) {
    launcher *self = &w->launcher;
    bool has_broken;
    for (Hpd__Reply *reply; (reply = channel_receive(w, self->base.current, &has_broken));
         wire_free(reply)) {
        if (reply->body_case == HPD__REPLY__BODY_RESERVED && self->job_id == 0)
            take_ranks(w, reply->reserved);
        else if (reply->body_case == HPD__REPLY__BODY_LAUNCHER_REPLY &&
                 reply->id >= self->first_current_id)
            take_answer(w, reply->launcher_reply);
        else if (reply->id == 0)
            self->speaks_at = 0;
    }
}

void launcher_run(world *w) {
    launcher *self = &w->launcher;
    if (self->is_gone)
        return;
    if (self->last_id == 0)
        reserve(w);
    listen(w);
    if (self->job_id == 0)
        return;
    reap(self);
    if (w->now >= self->speaks_at) {
        self->speaks_at = w->now + REPORT_SECONDS;
        send_report(w);
    }
}

bool launcher_is_busy(const world *w) {
    FOR_EACH_LOCAL_WORKER (each, &w->launcher.restarts)
        if (!w->launcher.is_gone && (each->is_running || each->awaits_outcome))
            return true;
    return false;
}

bool launcher_has_run_out(const world *w) {
    const restarts *known = &w->launcher.restarts;
    FOR_EACH_LOCAL_WORKER (each, known)
        if (each->restarts == known->policy.most_each)
            return true;
    return known->policy.left == 0 || w->launcher.is_gone;
}
