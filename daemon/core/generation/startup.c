/* Starts a forming job, and starts it over after an early loss. Before it has a trainer, the
 * workers hold nothing that they could not make again, and no call of theirs can be retried, so
 * their launchers replace them all. */
#include "daemon/core/generation/startup.h"

#include "daemon/core/generation/generation.h"
#include "daemon/core/generation/meshes.h"
#include "daemon/core/generation/routes.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/rank_slot.h"
#include "daemon/core/state/records.h"

/* How long a job that could start waits for the rest of its workers. */
static const double LAST_CALL_SECONDS = 3;

static bool is_absent(const core_worker *slot) {
    return !worker_is_present(slot);
}

/* Whether the slot's worker has gone, and no launcher will bring another. */
static bool is_given_up(const core *self, const core_worker *slot) {
    return is_absent(slot) && slot->info.state != HPD__WORKER__STATE__VACANT &&
           !rank_slot_is_promised(slot) && !rank_slot_awaits_launcher(self, slot);
}

bool startup_is_hopeless(const core *self, const core_job *job) {
    uint32_t possible = 0;
    FOR_EACH_WORKER (each, job)
        possible += !is_given_up(self, each);
    return possible < job_min_workers(job) && !job->may_be_running;
}

static bool expects_more(const core *self, const core_job *job) {
    FOR_EACH_WORKER (each, job)
        if (rank_slot_will_be_filled(self, each))
            return true;
    return false;
}

/* A job that starts without all its workers has only newcomers, which set up alone. */
static void start(core *self, core_job *job, uint32_t present) {
    bool is_full = present == job->info.world_size;
    job->info.state = HPD__JOB__STATE__RUNNING;
    job->info.phase = is_full ? HPD__PHASE__SETTING_UP : HPD__PHASE__PROTECTED;
    job->info.is_declared = false;
    meshes_place_declared(self, job);
    events_add(self, job, event_of_job(HPD__EVENT__KIND__STARTED), "started on %u of %u workers",
               present, job->info.world_size);
    generation_start(self, job, "the job has started");
    rank_slot_notify_launchers(self, job);
}

void startup_reconcile(core *self, core_job *job) {
    uint32_t present = job_count(job, worker_is_present);
    double waited = self->now - job->first_joined_at;
    /* A job has no timeout until somebody waits in it. */
    bool is_overdue = job->info.timeout > 0 && waited > job->info.timeout;
    bool has_waited_enough = is_overdue || (waited > LAST_CALL_SECONDS && !expects_more(self, job));
    if (present == job->info.world_size || (present >= job_min_workers(job) && has_waited_enough))
        start(self, job, present);
    else if (startup_is_hopeless(self, job))
        lifecycle_fail(self, job, "%s", job->cause.text);
    else if (is_overdue)
        lifecycle_fail(self, job, "%s did not join within %g s (HP_TIMEOUT)",
                       job_list_ranks(job, is_absent).text, job->info.timeout);
}

bool startup_can_repeat(const core *self, const core_job *job) {
    if (job->info.state != HPD__JOB__STATE__RUNNING || job->info.phase != HPD__PHASE__SETTING_UP)
        return false;
    uint32_t returning = 0;
    FOR_EACH_WORKER (each, job) {
        bool would_return = rank_slot_awaits_launcher(self, each) ||
                            (each->launcher && each->may_start_over &&
                             (worker_is_present(each) || rank_slot_is_promised(each)));
        if (each->info.state == HPD__WORKER__STATE__LEFT ||
            (worker_is_present(each) && !would_return))
            return false;
        returning += would_return;
    }
    return returning >= job_min_workers(job);
}

/* Forgets the records that workers have registered. Those that an operator has declared stay. */
static void forget_definitions(core *self, const core_job *job, catalog *known) {
    catalog declared = {0};
    for (size_t i = 0; i < known->records.count; i++) {
        const Hpd__Record *each = known->records.items[i];
        if (each->author == OPERATOR)
            catalog_add(&declared, each);
        else
            update_erase(self->out, job->info.id, each->body_case, catalog_record_name(each));
    }
    catalog_clear(known);
    *known = declared;
}

/* Ends a worker, for its launcher to start again. It gets a refusal and no dismissal, so that no
 * script around it takes its end for a success. */
static void send_back(core *self, core_worker *survivor, const char *cause) {
    failure fate;
    failure_format(&fate, "has to start again, since %s", cause);
    survivor->info.state = HPD__WORKER__STATE__RESTARTING;
    job_set_text(&survivor->info.fate, fate.text);
    failure reason;
    failure_format(&reason, "the job starts over, since %s", cause);
    update_send_refusal(self->out, survivor->peer, 0, reason.text);
}

void startup_repeat(core *self, core_job *job, const char *cause) {
    Hpd__Job *info = &job->info;
    failure_format(&job->cause, "%s", cause);
    FOR_EACH_WORKER (each, job) {
        if (worker_is_present(each))
            send_back(self, each, job->cause.text);
        worker_forget_reports(each);
        each->info.role = HPD__WORKER__ROLE__STANDBY;
        each->is_awaited = false;
        each->holds_state = false;
    }
    forget_definitions(self, job, &job->meshes);
    forget_definitions(self, job, &job->layouts);
    forget_definitions(self, job, &job->facts);
    info->state = HPD__JOB__STATE__FORMING;
    info->abandoned_generation = job->generation.counter;
    info->mesh = job_replace_message(info->mesh, NULL);
    info->last_commit = job_replace_message(info->last_commit, NULL);
    job->round = (vote_round){0};
    job->reconfiguration = (failure){""};
    job->may_be_running = false;
    job->first_joined_at = self->now;
    routes_reset(job);
    records_store_all(self, job);
    events_add(self, job, event_of_job(HPD__EVENT__KIND__WAITING),
               "the job starts over, as it had not begun to train");
    rank_slot_notify_launchers(self, job);
}
