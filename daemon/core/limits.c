/* Refuses jobs past the limits, and forgets what is old. */
#include <inttypes.h>
#include <math.h>

#include "daemon/core/handlers.h"

static const double SECONDS_IN_A_DAY = 86400;

const core_limits USUAL_LIMITS = {.max_jobs = 1024,
                                  .max_jobs_per_user = 256,
                                  .max_workers = 16384,
                                  .max_world_size = WIRE_MAX_WORLD_SIZE,
                                  .max_layouts = 100000,
                                  .keep_jobs = 100,
                                  .keep_events = 1000,
                                  .keep_days = 30};

bool limits_admit_job(call *from, uint32_t world_size) {
    const core *self = from->core;
    const core_limits *limits = &self->limits;
    int64_t jobs = 0;
    int64_t own_jobs = 0;
    int64_t workers = 0;
    for (size_t i = 0; i < self->jobs.count; i++) {
        const job *each = self->jobs.items[i];
        if (!job_is_live(each))
            continue;
        jobs++;
        own_jobs += access_owns(from->caller, each);
        workers += each->info.world_size;
    }
    if (world_size < 1 || world_size > limits->max_world_size)
        return FAIL(&from->why,
                    "the world size is %u; hpd allows 1 to %" PRId64 " (max-world-size)",
                    world_size, limits->max_world_size);
    if (jobs >= limits->max_jobs)
        return FAIL(&from->why, "hpd already has its limit of %" PRId64 " live jobs (max-jobs)",
                    limits->max_jobs);
    if (own_jobs >= limits->max_jobs_per_user)
        return FAIL(&from->why,
                    "%s already has the limit of %" PRId64 " live jobs (max-jobs-per-user)",
                    from->caller->name, limits->max_jobs_per_user);
    if (workers + world_size > limits->max_workers)
        return FAIL(&from->why,
                    "hpd has no room for %u more workers: its jobs have %" PRId64 " of its %" PRId64
                    " (max-workers)",
                    world_size, workers, limits->max_workers);
    return true;
}

/* The Unix time before which nothing is kept. */
static double find_horizon(const core *self) {
    return self->config.unix_origin + self->now - self->limits.keep_days * SECONDS_IN_A_DAY;
}

/* The last one stays, as the next takes its serial from it. */
void limits_prune_events(core *self, job *owner) {
    size_t excess = 0;
    for (; excess + 1 < owner->events.count; excess++) {
        const Hpd__Event *oldest = owner->events.items[excess];
        if (owner->events.count - excess <= (size_t)self->limits.keep_events &&
            oldest->time >= find_horizon(self))
            break;
    }
    events_forget(self, owner, excess);
}

typedef struct ended_jobs {
    int64_t count;
    size_t earliest; /* its place among all jobs */
    double earliest_end;
} ended_jobs;

static ended_jobs survey_ended(const core *self) {
    ended_jobs found = {.earliest_end = INFINITY};
    for (size_t i = 0; i < self->jobs.count; i++) {
        const job *candidate = self->jobs.items[i];
        if (job_is_live(candidate))
            continue;
        found.count++;
        if (candidate->info.ended < found.earliest_end) {
            found.earliest_end = candidate->info.ended;
            found.earliest = i;
        }
    }
    return found;
}

void limits_prune(core *self) {
    for (ended_jobs ended = survey_ended(self);
         ended.count > self->limits.keep_jobs || ended.earliest_end < find_horizon(self);
         ended = survey_ended(self)) {
        job *forgotten = self->jobs.items[ended.earliest];
        update_erase_job(self->out, forgotten->info.id);
        job_destroy(forgotten);
        list_remove(&self->jobs, ended.earliest, 1);
    }
    for (size_t i = 0; i < self->jobs.count; i++)
        limits_prune_events(self, self->jobs.items[i]);
}
