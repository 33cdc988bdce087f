/* Creates a job when it is first named, and stops, finishes or fails it. */
#include "daemon/core/state/lifecycle.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "daemon/core/state/access.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/records.h"

static bool check_opening(core_rpc *rpc, const core_job *live, const char *name,
                          uint32_t world_size) {
    if (!text_is_name(name))
        return FAIL(&rpc->why, "a job's name must be 1 to %d bytes of printable UTF-8",
                    NAME_SIZE - 1);
    if (live && live->info.world_size != world_size)
        return FAIL(&rpc->why, "job %s exists with world size %u, not %u", name,
                    live->info.world_size, world_size);
    return live || access_check_limits(rpc, world_size);
}

static bool is_accounted_for(const core_worker *slot) {
    return worker_is_present(slot) || slot->launcher != 0;
}

static bool is_silent(const core_worker *slot) {
    return slot->info.state == HPD__WORKER__STATE__LOST && slot->may_return;
}

static bool has_died(const core_worker *slot) {
    return slot->info.state == HPD__WORKER__STATE__LOST && !slot->may_return;
}

/* Whether new workers may be replacements: some hosts have rebooted while another is cut off. */
static bool may_get_workers_back(const core_job *job, uint32_t world_size) {
    return world_size == job->info.world_size && job_count(job, is_silent) > 0 &&
           job_count(job, has_died) > 0;
}

/* The live job of that name, or NULL. A job that only waits for workers who fell silent fails, and
 * so gives its name to a caller that does not know its id. */
static core_job *find_live(core *self, const char *name, uint64_t id, uint32_t world_size) {
    core_job *newest = job_by_name(self, name);
    if (newest && job_is_protected(newest) && newest->info.id != id &&
        job_count(newest, is_accounted_for) == 0 && !may_get_workers_back(newest, world_size))
        lifecycle_fail(self, newest, "%s, and then a new run took its name", newest->cause.text);
    return newest && job_is_live(newest) ? newest : NULL;
}

core_job *lifecycle_open(core_rpc *rpc, const char *name, uint64_t id, uint32_t world_size) {
    core *self = rpc->core;
    core_job *live = find_live(self, name, id, world_size);
    if (!check_opening(rpc, live, name, world_size))
        return NULL;
    if (live)
        return live;
    /* An earlier hpd's ids lie above this one's if the clock has been set back since. */
    bool is_own_id = id > self->config.identity && id <= self->last_job_id;
    bool is_from_earlier_hpd = id != 0 && !is_own_id && !job_by_id(self, id);
    uint64_t last_own_id = self->last_job_id + !is_from_earlier_hpd;
    while (!is_from_earlier_hpd && job_by_id(self, last_own_id))
        last_own_id++;
    core_job *created = job_add(self, is_from_earlier_hpd ? id : last_own_id, name, world_size);
    self->last_job_id = last_own_id;
    job_set_text(&created->info.owner, rpc->caller->name);
    created->may_be_running = is_from_earlier_hpd;
    records_store_job(self, created);
    return created;
}

void lifecycle_request_stop(core *self, core_job *job, const char *by_whom) {
    if (job->info.is_stopped || job->info.phase == HPD__PHASE__CLOSING)
        return;
    if (!job_is_protected(job)) {
        lifecycle_fail(self, job, "it was stopped by %s", by_whom);
        return;
    }
    job->info.is_stopped = true;
    job->info.is_paused = false;
    records_store_job(self, job);
    events_add(self, job, event_of_job(HPD__EVENT__KIND__STOPPED), "%s has asked the job to stop",
               by_whom);
}

static void end_job(core *self, core_job *job, Hpd__Job__State state) {
    job->info.state = state;
    job->info.ended = self->config.unix_origin + self->now;
    job->resync_ends_at = 0;
    job_set_text(&job->info.shortage, NULL);
    records_store_job(self, job);
}

void lifecycle_finish(core *self, core_job *job) {
    end_job(self, job, HPD__JOB__STATE__FINISHED);
    bool is_stopped = job->info.is_stopped;
    Hpd__Event__Kind kind = is_stopped ? HPD__EVENT__KIND__STOPPED : HPD__EVENT__KIND__FINISHED;
    events_add(self, job, event_of_job(kind), "%s after %" PRIu64 " steps",
               is_stopped ? "stopped" : "finished", job->info.steps_done);
}

bool lifecycle_refuse_as_ended(core_rpc *rpc, const core_job *job) {
    rpc->is_dismissal = job->info.state == HPD__JOB__STATE__FINISHED;
    rpc->is_stopped = job->info.is_stopped;
    if (rpc->is_dismissal)
        return FAIL(&rpc->why, "job %s has %s", job->info.name,
                    job->info.is_stopped ? "been stopped" : "finished");
    return FAIL(&rpc->why, "job %s failed: %s", job->info.name, job->info.failure);
}

void lifecycle_fail(core *self, core_job *job, const char *format, ...) {
    if (!job_is_live(job))
        return;
    failure why;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why.text, sizeof why.text, format, arguments);
    va_end(arguments);
    job_set_text(&job->info.failure, why.text);
    end_job(self, job, HPD__JOB__STATE__FAILED);
    events_add(self, job, event_of_job(HPD__EVENT__KIND__FAILED), "failed: %s", job->info.failure);

    core_rpc told = {.core = self};
    lifecycle_refuse_as_ended(&told, job);
    Hpd__Refusal refusal = HPD__REFUSAL__INIT;
    refusal.reason = told.why.text;
    refusal.disputes_state = job->replicas_differ;
    FOR_EACH_WORKER (each, job)
        if (worker_is_present(each))
            update_send(self->out, each->peer, 0, WIRE_REPLY(REFUSAL, refusal, &refusal));
}
