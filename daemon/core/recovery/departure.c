/* Ends a worker's part in its job, and decides whether the job outlives that. */
#include "daemon/core/recovery/departure.h"

#include "daemon/core/generation/startup.h"
#include "daemon/core/recovery/reconfiguration.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/records.h"

static void mark_gone(core *self, core_job *job, core_worker *gone, Hpd__Worker__State state,
                      const char *fate) {
    gone->info.state = state;
    gone->is_awaited = false;
    job_set_text(&gone->info.fate, fate);
    records_store_worker(self, job, gone);
}

static failure describe_loss(const core_worker *lost, const char *fate) {
    bool had_joined = worker_is_present(lost);
    failure message;
    if (had_joined && lost->info.pid != 0)
        failure_format(&message, "rank %u (pid %u on %s) %s", lost->info.rank, lost->info.pid,
                       lost->info.host, fate);
    else
        failure_format(&message, "rank %u %s%s", lost->info.rank,
                       had_joined ? "" : "never joined: it ", fate);
    return message;
}

static bool can_outlive(const core *self, const core_job *job, bool was_member) {
    if (job->info.state == HPD__JOB__STATE__FORMING)
        return !startup_is_hopeless(self, job);
    return !was_member || job_is_protected(job) || job->info.phase == HPD__PHASE__CLOSING ||
           startup_can_repeat(self, job);
}

void departure_lose(core *self, core_job *job, core_worker *lost, const char *fate) {
    bool was_member = worker_is_present(lost) && worker_is_member(lost);
    failure message = describe_loss(lost, fate);
    mark_gone(self, job, lost, HPD__WORKER__STATE__LOST, fate);
    if (!can_outlive(self, job, was_member))
        lifecycle_fail(self, job, "%s", message.text);
    if (!job_is_live(job))
        return;

    event_details loss = {.kind = HPD__EVENT__KIND__LOST,
                          .rank = (int32_t)lost->info.rank,
                          .holds_job_up = was_member && job_is_protected(job),
                          .age = lost->may_return ? self->now - lost->heard_at : 0};
    events_add(self, job, loss, "%s", message.text);
    bool spoils_start = was_member && job->info.phase == HPD__PHASE__SETTING_UP;
    if (job->info.state == HPD__JOB__STATE__FORMING)
        job->cause = message;
    else if (loss.holds_job_up || (spoils_start && job_is_resyncing(job))) /* it may be training */
        reconfigure_after_failure(self, job, message.text);
    else if (spoils_start)
        startup_repeat(self, job, message.text);
}

void departure_dismiss(core *self, core_job *job, core_worker *dismissed, const char *fate) {
    mark_gone(self, job, dismissed, HPD__WORKER__STATE__DISMISSED, fate);
    update_send_dismissal(self->out, dismissed->peer, 0,
                          phrase_format("rank %u %s", dismissed->info.rank, fate).text,
                          job->info.is_stopped && !dismissed->info.is_draining);
    if (dismissed->info.is_draining)
        events_add(self, job, event_of_worker(HPD__EVENT__KIND__DRAINED, dismissed), "rank %u %s",
                   dismissed->info.rank, fate);
}

static bool has_state_to_give(const core_worker *worker) {
    return worker_is_present(worker) && worker->holds_state;
}

/* Whether the job loses nothing with the worker: before its first commit, a worker has had no part
 * in the job's state. */
static bool is_dispensable(const core_job *job, const core_worker *worker) {
    if (job->info.state != HPD__JOB__STATE__RUNNING || worker->holds_state)
        return false;
    if (!worker_is_member(worker))
        return job->info.last_commit != NULL;
    return job_is_protected(job) && job_count(job, has_state_to_give) > 0;
}

void departure_fault(core *self, core_job *job, core_worker *faulty, const char *error) {
    if (!is_dispensable(job, faulty)) {
        lifecycle_fail(self, job, "%s", error);
        return;
    }
    failure fate;
    failure_format(&fate, "cannot take part: %s", error);
    mark_gone(self, job, faulty, HPD__WORKER__STATE__LEFT, fate.text);
    update_send_refusal(self->out, faulty->peer, 0, error);
    bool holds_job_up = worker_is_member(faulty);
    events_add(self, job,
               (event_details){.kind = HPD__EVENT__KIND__REFUSED,
                               .rank = (int32_t)faulty->info.rank,
                               .holds_job_up = holds_job_up},
               "rank %u %s", faulty->info.rank, fate.text);
    if (holds_job_up)
        reconfigure_after_failure(self, job, fate.text);
}

void departure_turn_away(core *self, core_job *job, core_worker *slot, const char *reason) {
    if (job->info.state == HPD__JOB__STATE__FORMING && !job->may_be_running) {
        lifecycle_fail(self, job, "%s", reason);
        return;
    }
    if (slot->info.state == HPD__WORKER__STATE__RESERVED) /* or its launcher would try again */
        mark_gone(self, job, slot, HPD__WORKER__STATE__LEFT, "was refused");
    events_add(self, job, event_of_worker(HPD__EVENT__KIND__REFUSED, slot), "%s", reason);
}

/* Takes the Leave of a worker that the job has to do without, and that will not come back. */
static void write_off(core *self, core_job *job, core_worker *leaver, const char *fate) {
    if (worker_is_present(leaver))
        departure_lose(self, job, leaver, fate);
    leaver->has_exited = true;
}

/* Takes the Leave of a worker that has no error. */
static void let_go(core *self, core_job *job, core_worker *leaver) {
    if (job_is_protected(job) && !leaver->holds_state) {
        departure_lose(self, job, leaver, "left before it had taken part");
        leaver->has_exited = true;
        return;
    }
    mark_gone(self, job, leaver, HPD__WORKER__STATE__LEFT, "finished");
    if (job->info.state == HPD__JOB__STATE__FORMING)
        lifecycle_fail(self, job, "rank %u left before the others had joined", leaver->info.rank);
    if (job_is_protected(job))
        job->info.phase = HPD__PHASE__CLOSING;
    if (job_is_live(job) && job->info.last_commit && job->info.last_commit->ends_early)
        job->info.is_stopped = true;
    /* The record has the last commit, which after a restart no other worker may know of. */
    records_store_job(self, job);
}

static void take_error(core *self, core_job *job, core_worker *leaver, const char *error) {
    if (job_is_live(job))
        departure_fault(self, job, leaver, error);
    if (worker_is_present(leaver))
        mark_gone(self, job, leaver, HPD__WORKER__STATE__LEFT, "left with an error");
}

bool departure_handle_leave(core_rpc *rpc) {
    const Hpd__Leave *leave = rpc->request->leave;
    if (*leave->loss && job_is_live(rpc->job))
        write_off(rpc->core, rpc->job, rpc->worker, leave->loss);
    else if (*leave->error)
        take_error(rpc->core, rpc->job, rpc->worker, leave->error);
    else
        let_go(rpc->core, rpc->job, rpc->worker);
    update_send_done(rpc->core->out, rpc->peer, rpc->request->id);
    return true;
}
