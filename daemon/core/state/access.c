/* Checks a request against the owner of the job that it names, and a new job against the limits. */
#include "daemon/core/state/access.h"

#include <inttypes.h>
#include <string.h>

bool access_owns(const principal *caller, const core_job *job) {
    return strcmp(caller->name, job->info.owner) == 0;
}

bool access_may_read(const principal *caller, const core_job *job) {
    return caller->is_admin || access_owns(caller, job);
}

core_job *access_find_readable(const core *self, const principal *caller, const char *name) {
    for (size_t i = self->jobs.count; i-- > 0;) {
        core_job *candidate = self->jobs.items[i];
        if (strcmp(candidate->info.name, name) == 0 && access_may_read(caller, candidate))
            return candidate;
    }
    return NULL;
}

static bool check_id(core_rpc *rpc, uint64_t id) {
    const core_job *job = job_by_id(rpc->core, id);
    return !job || access_owns(rpc->caller, job) ||
           FAIL(&rpc->why, "that job belongs to another user (you are %s)", rpc->caller->name);
}

/* Live jobs have different names, whoever owns them. */
static bool check_name(core_rpc *rpc, const char *name) {
    const core_job *newest = job_by_name(rpc->core, name);
    return !newest || !job_is_live(newest) || access_owns(rpc->caller, newest) ||
           FAIL(&rpc->why, "job %s belongs to another user (you are %s); %s", name,
                rpc->caller->name,
                rpc->caller->is_admin ? "an admin can only stop it" : "choose another name");
}

static bool check_join(core_rpc *rpc, const Hpd__Join *join) {
    return !join || (check_name(rpc, join->job) && check_id(rpc, join->job_id));
}

bool access_check(core_rpc *rpc) {
    const Hpd__Request *request = rpc->request;
    if (request->rank_slot && !check_id(rpc, request->rank_slot->job))
        return false;
    switch (request->body_case) {
    case HPD__REQUEST__BODY_JOIN:
        return check_join(rpc, request->join);
    case HPD__REQUEST__BODY_REJOIN:
        return check_join(rpc, request->rejoin->join);
    case HPD__REQUEST__BODY_RESERVE:
        return check_name(rpc, request->reserve->job);
    case HPD__REQUEST__BODY_DECLARE:
        return check_name(rpc, request->declare->job);
    case HPD__REQUEST__BODY_LAUNCHER_REPORT:
        return check_id(rpc, request->launcher_report->job_id);
    default:
        return true;
    }
}

core_load access_measure_load(const core *self, const principal *caller) {
    core_load load = {0};
    for (size_t i = 0; i < self->jobs.count; i++) {
        const core_job *each = self->jobs.items[i];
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

bool access_check_limits(core_rpc *rpc, uint32_t world_size) {
    const core_limits *limits = &rpc->core->limits;
    core_load load = access_measure_load(rpc->core, rpc->caller);
    if (world_size < 1 || world_size > limits->max_world_size)
        return FAIL(&rpc->why, "the world size is %u; hpd allows 1 to %" PRId64 " (max-world-size)",
                    world_size, limits->max_world_size);
    if (load.jobs >= limits->max_jobs)
        return FAIL(&rpc->why, "hpd already has its limit of %" PRId64 " live jobs (max-jobs)",
                    limits->max_jobs);
    if (load.own_jobs >= limits->max_jobs_per_user)
        return FAIL(&rpc->why,
                    "%s already has the limit of %" PRId64 " live jobs (max-jobs-per-user)",
                    rpc->caller->name, limits->max_jobs_per_user);
    if (load.workers + world_size > limits->max_workers)
        return FAIL(&rpc->why,
                    "hpd has no room for %u more workers: its jobs have %" PRId64 " of its %" PRId64
                    " (max-workers)",
                    world_size, load.workers, limits->max_workers);
    if (load.own_workers + world_size > limits->max_workers_per_user)
        return FAIL(&rpc->why,
                    "%s has no room for %u more workers, with %" PRId64 " of %" PRId64
                    " (max-workers-per-user)",
                    rpc->caller->name, world_size, load.own_workers, limits->max_workers_per_user);
    return true;
}
