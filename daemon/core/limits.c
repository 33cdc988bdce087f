/* Refuses jobs past the limits. */
#include <inttypes.h>

#include "daemon/core/handlers.h"

const core_limits DEFAULT_LIMITS = {.max_jobs = 1024,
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
