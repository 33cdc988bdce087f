/* Sends hpd the launcher's reports, and applies its replies. Every report holds all that the
 * launcher knows, so it does not matter which of them arrive. */
#include "hpctl/run/job_monitor.h"

#include <signal.h>
#include <stdlib.h>

#include "common/clock.h"

static const double REPORT_SECONDS = 0.5;

/* Within this time a worker that is alive has told a new hpd of its job. */
static const double REBUILDING_SECONDS = 2;

/* Why the job should not wait for a missing worker, or "". Nobody else is likely to bring a worker
 * to a private daemon. */
static const char *explain_giving_up(const launch *run) {
    if (!run->folder || run->min_workers > 0)
        return "";
    return run->restarts.policy.may_shrink
               ? "it is not restarted, and the job cannot do without it"
               : "--min-workers or more --max-restarts would let the job go on";
}

void job_monitor_report(job_monitor *self) {
    launch *run = self->launch;
    if (clock_monotonic() < self->reports_at || run->job_id == 0)
        return;
    self->reports_at = clock_monotonic() + REPORT_SECONDS;
    Hpd__LauncherReport launcher_report = HPD__LAUNCHER_REPORT__INIT;
    launcher_report.job_id = run->job_id;
    launcher_report.job = (char *)run->job;
    if (job_monitor_count_running(self) < run->count)
        launcher_report.gives_up = (char *)explain_giving_up(run);
    restarts_report(&run->restarts, &launcher_report);
    connection_send(&run->hpd, WIRE_REQUEST(LAUNCHER_REPORT, launcher_report, &launcher_report));
    free(launcher_report.workers);
}

void job_monitor_cancel_start(const job_monitor *self) {
    launch *run = self->launch;
    const restarts *known = &run->restarts;
    if (!known->policy.is_hptrain || run->count < run->world_size || run->job_id == 0 ||
        known->phase != HPD__PHASE__SETTING_UP || known->state >= HPD__JOB__STATE__FINISHED)
        return;
    Hpd__Order order = HPD__ORDER__INIT;
    order.kind = HPD__ORDER__KIND__STOP;
    order.job = (char *)run->job;
    connection_send(&run->hpd, WIRE_REQUEST(ORDER, order, &order));
}

static void note_change(job_monitor *self) {
    self->first_current_id = self->launch->hpd.last_id + 1;
    self->reports_at = 0;
}

void job_monitor_reap(job_monitor *self) {
    launch *run = self->launch;
    FOR_EACH_LOCAL_WORKER (each, &run->restarts) {
        child *process = launch_process_of(run, each);
        if (!child_reap(process, &run->reaper))
            continue;
        restarts_note_end(&run->restarts, each, process->status, child_describe_end(process).text);
        note_change(self);
        if (process->status != 0 && each->state != HPD__WORKER__STATE__RESTARTING)
            console_say(&run->console, "rank %u (pid %d) %s", each->rank, process->pid,
                        each->cause.text);
    }
}

static void restart(job_monitor *self, local_worker *ended) {
    launch *run = self->launch;
    failure why;
    if (launch_start_worker(run, ended, &why))
        console_say(&run->console, "rank %u is started again, as pid %d", ended->rank,
                    launch_process_of(run, ended)->pid);
    else
        console_say(&run->console, "%s", why.text);
}

static void explain_outcome(launch *run, const local_worker *ended) {
    const restarts *known = &run->restarts;
    if (!local_worker_was_killed(ended) || known->policy.left == 0 || !known->policy.may_shrink)
        return;
    if (ended->restarts == known->policy.most_each)
        console_say(&run->console, "rank %u has used up its %d restarts", ended->rank,
                    (int)ended->restarts);
    else if (known->phase == HPD__PHASE__SETTING_UP && !known->policy.may_start_over &&
             ended->has_joined)
        console_say(&run->console,
                    "rank %u is not restarted, as the job had no trainer; --max-restarts would "
                    "run the program again from its start",
                    ended->rank);
}

static void apply_decisions(job_monitor *self) {
    launch *run = self->launch;
    FOR_EACH_LOCAL_WORKER (each, &run->restarts) {
        const child *process = launch_process_of(run, each);
        if (restarts_should_kill(&run->restarts, each, child_is_stopped(process)))
            child_signal(process, SIGKILL);
        if (!each->awaits_outcome)
            continue;
        if (restarts_decide(&run->restarts, each))
            restart(self, each);
        else if (!each->awaits_outcome)
            explain_outcome(run, each);
        note_change(self);
    }
}

static void take_answer(job_monitor *self, const Hpd__LauncherReply *answer) {
    launch *run = self->launch;
    const Hpd__Job *job = answer->job;
    if (answer->n_states != (size_t)run->count)
        return;
    self->unknown_since = 0;
    run->job_id = job->id;
    bool was_ever_joined = job->timeout > 0; /* or the program may be none of hpd's */
    if (job->state == HPD__JOB__STATE__FAILED && was_ever_joined)
        failure_format(&self->failure, "job %s failed: %s", job->name, job->failure);
    restarts_take_answer(&run->restarts, answer);
    self->is_finished =
        job->state == HPD__JOB__STATE__FINISHED && !restarts_is_cancelled(&run->restarts);
    apply_decisions(self);
}

static void take_unknown_job(job_monitor *self) {
    if (self->unknown_since == 0)
        self->unknown_since = clock_monotonic();
    if (clock_monotonic() - self->unknown_since < REBUILDING_SECONDS ||
        !job_monitor_awaits_outcome(self))
        return;
    restarts_take_unknown_job(&self->launch->restarts);
    apply_decisions(self);
}

/* After hpd has refused the launcher, the workers' own exit statuses count. */
static void take_refusal(job_monitor *self, const char *reason) {
    failure_format(&self->failure, "%s", reason);
    restarts_forbid(&self->launch->restarts);
    job_monitor_close(self);
}

void job_monitor_listen(job_monitor *self) {
    connection *hpd = &self->launch->hpd;
    for (Hpd__Reply *reply; (reply = connection_receive(hpd)); wire_free(reply)) {
        bool is_answer = reply->id >= self->first_current_id &&
                         reply->body_case == HPD__REPLY__BODY_LAUNCHER_REPLY;
        if (reply->body_case == HPD__REPLY__BODY_REFUSAL)
            take_refusal(self, reply->refusal->reason);
        else if (is_answer && reply->launcher_reply->job)
            take_answer(self, reply->launcher_reply);
        else if (is_answer)
            take_unknown_job(self);
        else if (reply->id == 0)
            self->reports_at = 0; /* hpd has news */
    }
    if (*hpd->refusal.text)
        take_refusal(self, hpd->refusal.text);
}

int64_t job_monitor_count_running(const job_monitor *self) {
    int64_t running = 0;
    FOR_EACH_LOCAL_WORKER (each, &self->launch->restarts)
        running += each->is_running;
    return running;
}

bool job_monitor_awaits_outcome(const job_monitor *self) {
    FOR_EACH_LOCAL_WORKER (each, &self->launch->restarts)
        if (each->awaits_outcome)
            return true;
    return false;
}

bool job_monitor_awaits_restart(const job_monitor *self) {
    const restarts *known = &self->launch->restarts;
    FOR_EACH_LOCAL_WORKER (each, known)
        if (each->awaits_outcome && local_worker_was_killed(each) &&
            restarts_would_replace(known, each))
            return true;
    return false;
}

void job_monitor_close(job_monitor *self) {
    FOR_EACH_LOCAL_WORKER (each, &self->launch->restarts)
        if (each->awaits_outcome)
            restarts_decide_alone(&self->launch->restarts, each);
}

static bool is_leftover(const job_monitor *self, const local_worker *worker) {
    return worker->is_running && (worker->is_expelled ||
                                  (self->is_finished && worker->state != HPD__WORKER__STATE__LEFT));
}

bool job_monitor_has_leftovers(const job_monitor *self) {
    FOR_EACH_LOCAL_WORKER (each, &self->launch->restarts)
        if (is_leftover(self, each))
            return true;
    return false;
}

void job_monitor_kill_leftovers(const job_monitor *self) {
    FOR_EACH_LOCAL_WORKER (each, &self->launch->restarts) {
        if (!is_leftover(self, each))
            continue;
        each->is_leftover = true;
        child_signal(launch_process_of(self->launch, each), SIGKILL);
    }
}
