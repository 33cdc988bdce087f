/* The ways in which a worker goes, and what each means for its job. */
#include "daemon/core/handlers.h"

static void unseat(core *self, job *owner, worker *gone, Hpd__Worker__State state,
                   const char *fate) {
    gone->info.state = state;
    gone->is_awaited = false;
    job_set_text(&gone->info.fate, fate);
    records_store_worker(self, owner, gone);
}

static failure describe_loss(const worker *lost, const char *fate) {
    bool had_joined = worker_is_present(lost);
    failure news;
    if (had_joined && lost->info.pid != 0)
        failure_format(&news, "rank %u (pid %u on %s) %s", lost->info.rank, lost->info.pid,
                       lost->info.host, fate);
    else
        failure_format(&news, "rank %u %s%s", lost->info.rank,
                       had_joined ? "" : "never joined: it ", fate);
    return news;
}

static bool can_outlive(const core *self, const job *owner, bool was_member) {
    if (owner->info.state == HPD__JOB__STATE__FORMING)
        return !startup_is_hopeless(self, owner);
    return !was_member || job_is_protected(owner) || owner->info.phase == HPD__PHASE__CLOSING ||
           startup_can_repeat(self, owner);
}

void departure_lose(core *self, job *owner, worker *lost, const char *fate) {
    bool was_member = worker_is_present(lost) && worker_is_member(lost);
    failure news = describe_loss(lost, fate);
    unseat(self, owner, lost, HPD__WORKER__STATE__LOST, fate);
    if (!can_outlive(self, owner, was_member))
        job_fail(self, owner, "%s", news.text);
    if (!job_is_live(owner))
        return;

    occurrence loss = {.kind = HPD__EVENT__KIND__LOST,
                       .rank = (int32_t)lost->info.rank,
                       .lasts = was_member && job_is_protected(owner),
                       .age = lost->may_return ? self->now - lost->heard_at : 0};
    events_add(self, owner, loss, "%s", news.text);
    bool spoils_start = was_member && owner->info.phase == HPD__PHASE__SETTING_UP;
    if (owner->info.state == HPD__JOB__STATE__FORMING)
        owner->cause = news;
    else if (loss.lasts || (spoils_start && owner->roll_call_ends > 0)) /* it may yet be training */
        recovery_begin(self, owner, news.text);
    else if (spoils_start)
        startup_repeat(self, owner, news.text);
}

void departure_dismiss(core *self, job *owner, worker *dismissed, const char *fate) {
    unseat(self, owner, dismissed, HPD__WORKER__STATE__DISMISSED, fate);
    update_send_dismissal(self->out, dismissed->peer, 0,
                          phrase_format("rank %u %s", dismissed->info.rank, fate).text,
                          owner->info.is_stopped && !dismissed->info.is_draining);
    if (dismissed->info.is_draining)
        events_add(
            self, owner,
            (occurrence){.kind = HPD__EVENT__KIND__DRAINED, .rank = (int32_t)dismissed->info.rank},
            "rank %u %s", dismissed->info.rank, fate);
}

static bool has_state_to_give(const worker *candidate) {
    return worker_is_present(candidate) && candidate->holds_state;
}

/* Until its first commit a worker has had no part in the job's state. */
static bool is_dispensable(const job *owner, const worker *candidate) {
    if (owner->info.state != HPD__JOB__STATE__RUNNING || candidate->holds_state)
        return false;
    if (!worker_is_member(candidate))
        return owner->info.last_commit != NULL;
    return job_is_protected(owner) && job_count(owner, has_state_to_give) > 0;
}

void departure_fault(core *self, job *owner, worker *faulty, const char *error) {
    if (!is_dispensable(owner, faulty)) {
        job_fail(self, owner, "%s", error);
        return;
    }
    failure fate;
    failure_format(&fate, "cannot take part: %s", error);
    unseat(self, owner, faulty, HPD__WORKER__STATE__LEFT, fate.text);
    update_send_refusal(self->out, faulty->peer, 0, error);
    bool lasts = worker_is_member(faulty);
    events_add(self, owner,
               (occurrence){.kind = HPD__EVENT__KIND__REFUSED,
                            .rank = (int32_t)faulty->info.rank,
                            .lasts = lasts},
               "rank %u %s", faulty->info.rank, fate.text);
    if (lasts)
        recovery_begin(self, owner, fate.text);
}

void departure_turn_away(core *self, job *owner, worker *slot, const char *reason) {
    if (owner->info.state == HPD__JOB__STATE__FORMING && !owner->may_be_running) {
        job_fail(self, owner, "%s", reason);
        return;
    }
    if (slot->info.state == HPD__WORKER__STATE__RESERVED) /* or its launcher would try again */
        unseat(self, owner, slot, HPD__WORKER__STATE__LEFT, "was refused");
    events_add(self, owner,
               (occurrence){.kind = HPD__EVENT__KIND__REFUSED, .rank = (int32_t)slot->info.rank},
               "%s", reason);
}

static void let_go(core *self, job *owner, worker *leaver) {
    if (job_is_protected(owner) && !leaver->holds_state) {
        departure_lose(self, owner, leaver, "left before it had taken part");
        leaver->has_exited = true;
        return;
    }
    unseat(self, owner, leaver, HPD__WORKER__STATE__LEFT, "finished");
    if (owner->info.state == HPD__JOB__STATE__FORMING)
        job_fail(self, owner, "rank %u left before the others had joined", leaver->info.rank);
    if (job_is_protected(owner))
        owner->info.phase = HPD__PHASE__CLOSING;
    if (job_is_live(owner) && owner->info.last_commit && owner->info.last_commit->ends_early)
        owner->info.is_stopped = true;
    /* With the last commit, which after a restart nobody else may know of. */
    records_store_job(self, owner);
}

bool departure_leave(call *from) {
    const char *error = from->request->leave->error;
    if (*error && job_is_live(from->job))
        departure_fault(from->core, from->job, from->worker, error);
    if (!*error)
        let_go(from->core, from->job, from->worker);
    else if (worker_is_present(from->worker))
        unseat(from->core, from->job, from->worker, HPD__WORKER__STATE__LEFT, "left with an error");
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}
