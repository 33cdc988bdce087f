/* Every report holds all that the launcher knows, so it does not matter which of them arrive. */
#include "hpctl/roster.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/program/flags.h"
#include "common/program/must.h"

static const double REPORT_SECONDS = 0.5;

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is one that it declares
#define FOR_EACH_POST(name, owner) \
    for (post *name = (owner)->posts; name < (owner)->posts + (owner)->count; name++)
// NOLINTEND(bugprone-macro-parentheses)

static bool may_restart(const launch *run, const post *held) {
    return held->process.is_running ? run->restarts_left > 0 : held->is_owed_restart;
}

/* Nobody else is likely to bring a worker to a private daemon. */
static bool gives_up(const launch *run) {
    if (!run->folder || run->min_workers > 0 || getenv("HP_MIN_WORKERS"))
        return false;
    FOR_EACH_POST (each, run)
        if ((!each->process.is_running || each->state == HPD__WORKER__STATE__LOST) &&
            !may_restart(run, each))
            return true;
    return false;
}

void roster_attend(roster *self) {
    launch *run = self->launch;
    if (clock_monotonic() < self->attends_at || run->job_id == 0)
        return;
    self->attends_at = clock_monotonic() + REPORT_SECONDS;
    Hpd__Launched *processes = must_allocate((size_t)run->count, sizeof *processes);
    Hpd__Attend attend = HPD__ATTEND__INIT;
    attend.job_id = run->job_id;
    attend.job = (char *)run->job;
    attend.workers = must_allocate((size_t)run->count, sizeof(Hpd__Launched *));
    if (gives_up(run))
        attend.gives_up = (char *)"--min-workers or --max-restarts would let the job go on";
    FOR_EACH_POST (each, run) {
        Hpd__Launched *told = &processes[attend.n_workers];
        hpd__launched__init(told);
        told->rank = each->rank;
        told->ticket = each->ticket;
        told->cause = each->cause.text;
        told->may_restart = may_restart(run, each);
        attend.workers[attend.n_workers++] = told;
    }
    connection_send(&run->hpd, WIRE_REQUEST(ATTEND, attend, &attend));
    free(attend.workers);
    free(processes);
}

static void note_change(roster *self) {
    self->first_current_id = self->launch->hpd.last_id + 1;
    self->attends_at = 0;
}

static bool is_usage_failure(int status) {
    return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_USAGE;
}

void roster_reap(roster *self) {
    launch *run = self->launch;
    FOR_EACH_POST (each, run) {
        if (!child_reap(&each->process, &run->janitor))
            continue;
        int status = each->process.status;
        each->cause = child_describe_end(&each->process);
        each->awaits_verdict = !each->is_leftover;
        each->is_owed_restart = each->awaits_verdict && status != 0 && !is_usage_failure(status) &&
                                run->restarts_left > 0;
        run->restarts_left -= each->is_owed_restart;
        note_change(self);
        if (status != 0)
            console_say(&run->console, "rank %u (pid %d) %s", each->rank, each->process.pid,
                        each->cause.text);
    }
}

static void count_end(roster *self, post *ended, bool is_outlived) {
    int status = ended->process.status;
    ended->awaits_verdict = false;
    ended->is_owed_restart = false;
    self->successes += status == 0;
    self->losses += status != 0 && is_outlived;
    self->failures += status != 0 && !is_outlived;
    self->usage_failures += is_usage_failure(status) && !is_outlived;
}

static void restart(roster *self, post *ended) {
    launch *run = self->launch;
    failure why;
    if (launch_start_worker(run, ended, &why))
        console_say(&run->console, "rank %u is started again, as pid %d", ended->rank,
                    ended->process.pid);
    else
        console_say(&run->console, "%s", why.text);
    note_change(self);
}

static void judge(roster *self, post *ended, const Hpd__Job *job) {
    bool goes_on = job->state == HPD__JOB__STATE__FORMING ||
                   (job->state == HPD__JOB__STATE__RUNNING && job->phase == HPD__PHASE__PROTECTED);
    bool was_sent_away = ended->state == HPD__WORKER__STATE__DISMISSED ||
                         (ended->state == HPD__WORKER__STATE__LEFT && job->is_stopped &&
                          job->state != HPD__JOB__STATE__FAILED);
    bool restarts = ended->is_owed_restart && goes_on && ended->state == HPD__WORKER__STATE__LOST;
    if (was_sent_away)
        ended->process.status = 0;
    if (ended->is_owed_restart && !restarts)
        self->launch->restarts_left++;
    count_end(self, ended, goes_on);
    if (restarts)
        restart(self, ended);
}

/* One that is only cut off from hpd comes back by itself. */
static void replace_if_frozen(const roster *self, const post *held) {
    if (held->state == HPD__WORKER__STATE__LOST && self->launch->restarts_left > 0 &&
        !*self->failure.text && child_is_stopped(&held->process))
        child_signal(&held->process, SIGKILL);
}

static void take_answer(roster *self, const Hpd__Attended *answer) {
    launch *run = self->launch;
    const Hpd__Job *job = answer->job;
    if (!job || answer->n_states != (size_t)run->count)
        return;
    run->job_id = job->id;
    self->is_finished = job->state == HPD__JOB__STATE__FINISHED;
    bool was_ever_joined = job->timeout > 0; /* or the program may be none of hpd's */
    if (job->state == HPD__JOB__STATE__FAILED && was_ever_joined)
        failure_format(&self->failure, "job %s failed: %s", job->name, job->failure);
    FOR_EACH_POST (each, run) {
        each->state = answer->states[each - run->posts];
        if (each->awaits_verdict)
            judge(self, each, job);
        else if (!self->is_finished)
            replace_if_frozen(self, each);
    }
}

/* Without hpd's word, the workers' own statuses count. */
static void take_refusal(roster *self, const char *reason) {
    failure_format(&self->failure, "%s", reason);
    self->launch->restarts_left = 0;
    roster_close(self);
}

void roster_listen(roster *self) {
    connection *hpd = &self->launch->hpd;
    for (Hpd__Reply *reply; (reply = connection_receive(hpd)); wire_free(reply)) {
        if (reply->body_case == HPD__REPLY__BODY_REFUSAL)
            take_refusal(self, reply->refusal->reason);
        else if (reply->id >= self->first_current_id &&
                 reply->body_case == HPD__REPLY__BODY_ATTENDED)
            take_answer(self, reply->attended);
        else if (reply->id == 0)
            self->attends_at = 0; /* hpd has news */
    }
    if (*hpd->refusal.text)
        take_refusal(self, hpd->refusal.text);
}

int64_t roster_count_running(const roster *self) {
    int64_t running = 0;
    FOR_EACH_POST (each, self->launch)
        running += each->process.is_running;
    return running;
}

bool roster_awaits_verdict(const roster *self) {
    FOR_EACH_POST (each, self->launch)
        if (each->awaits_verdict)
            return true;
    return false;
}

void roster_close(roster *self) {
    FOR_EACH_POST (each, self->launch)
        if (each->awaits_verdict)
            count_end(self, each, false);
}

void roster_kill_leftovers(const roster *self) {
    FOR_EACH_POST (each, self->launch) {
        if (!each->process.is_running || each->state == HPD__WORKER__STATE__LEFT)
            continue;
        each->is_leftover = true;
        child_signal(&each->process, SIGKILL);
    }
}
