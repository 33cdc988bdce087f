/* Refuses jobs past the limits, and forgets what is old. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

static const double SECONDS_IN_A_DAY = 86400;

const core_limits USUAL_LIMITS = {.max_jobs = 1024,
                                  .max_jobs_per_user = 256,
                                  .max_workers = 16384,
                                  .max_workers_per_user = 8192,
                                  .max_world_size = WIRE_MAX_WORLD_SIZE,
                                  .max_layouts = 100000,
                                  .keep_jobs = 100,
                                  .keep_events = 1000,
                                  .keep_days = 30};

core_load core_measure_load(const core *self, const principal *caller) {
    core_load load = {0};
    for (size_t i = 0; i < self->jobs.count; i++) {
        const job *each = self->jobs.items[i];
        if (!job_is_live(each))
            continue;
        load.jobs++;
        load.workers += each->info.world_size;
        if (!access_owns(caller, each))
            continue;
        load.own_jobs++;
        load.own_workers += each->info.world_size;
    }
    return load;
}

bool limits_admit_job(call *from, uint32_t world_size) {
    const core_limits *limits = &from->core->limits;
    core_load load = core_measure_load(from->core, from->caller);
    if (world_size < 1 || world_size > limits->max_world_size)
        return FAIL(&from->why,
                    "the world size is %u; hpd allows 1 to %" PRId64 " (max-world-size)",
                    world_size, limits->max_world_size);
    if (load.jobs >= limits->max_jobs)
        return FAIL(&from->why, "hpd already has its limit of %" PRId64 " live jobs (max-jobs)",
                    limits->max_jobs);
    if (load.own_jobs >= limits->max_jobs_per_user)
        return FAIL(&from->why,
                    "%s already has the limit of %" PRId64 " live jobs (max-jobs-per-user)",
                    from->caller->name, limits->max_jobs_per_user);
    if (load.workers + world_size > limits->max_workers)
        return FAIL(&from->why,
                    "hpd has no room for %u more workers: its jobs have %" PRId64 " of its %" PRId64
                    " (max-workers)",
                    world_size, load.workers, limits->max_workers);
    if (load.own_workers + world_size > limits->max_workers_per_user)
        return FAIL(&from->why,
                    "%s has no room for %u more workers, with %" PRId64 " of %" PRId64
                    " (max-workers-per-user)",
                    from->caller->name, world_size, load.own_workers, limits->max_workers_per_user);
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

/* Of one user. */
typedef struct ended_jobs {
    const char *owner;
    int64_t count;
    size_t earliest; /* its place among all jobs */
    double earliest_end;
} ended_jobs;

static ended_jobs *find_or_add(list *users, const char *owner) {
    for (size_t i = 0; i < users->count; i++) {
        ended_jobs *known = users->items[i];
        if (strcmp(known->owner, owner) == 0)
            return known;
    }
    ended_jobs *added = must_allocate(1, sizeof *added);
    *added = (ended_jobs){owner, .earliest_end = INFINITY};
    list_append(users, added);
    return added;
}

/* The place of the earliest ended job of the user who has most, so that one user's sweep does not
 * push out the jobs of the others. */
static size_t choose_job_to_forget(const core *self) {
    list users = {0};
    ended_jobs most = {0};
    for (size_t i = 0; i < self->jobs.count; i++) {
        const job *each = self->jobs.items[i];
        if (job_is_live(each))
            continue;
        ended_jobs *own = find_or_add(&users, each->info.owner);
        own->count++;
        if (each->info.ended < own->earliest_end) {
            own->earliest_end = each->info.ended;
            own->earliest = i;
        }
        if (own->count > most.count ||
            (own->count == most.count && own->earliest_end < most.earliest_end))
            most = *own;
    }
    list_clear(&users, free);
    return most.earliest;
}

static void forget_job(core *self, size_t place) {
    job *forgotten = self->jobs.items[place];
    update_erase_job(self->out, forgotten->info.id);
    job_destroy(forgotten);
    list_remove(&self->jobs, place, 1);
}

void limits_prune(core *self) {
    int64_t ended = 0;
    for (size_t i = self->jobs.count; i-- > 0;) {
        const job *each = self->jobs.items[i];
        if (job_is_live(each))
            continue;
        if (each->info.ended < find_horizon(self))
            forget_job(self, i);
        else
            ended++;
    }
    for (; ended > self->limits.keep_jobs; ended--)
        forget_job(self, choose_job_to_forget(self));
    for (size_t i = 0; i < self->jobs.count; i++)
        limits_prune_events(self, self->jobs.items[i]);
}
