/* Decides which workers train, which only donate their state, and which stand by. Only the
 * data-parallel axes of a mesh shrink. */
#include "daemon/core/generation/active_set.h"

#include <stdlib.h>

#include "common/layout/axis_role.h"
#include "common/layout/mesh.h"
#include "common/program/must.h"

/* A mesh's sizes along its two data-parallel axes, and of one replica of the model. */
typedef struct mesh_sizes {
    uint32_t dp;
    uint32_t shard;
    uint32_t replica; /* the places along all the other axes */
} mesh_sizes;

static mesh_sizes measure(const Hpd__Mesh *mesh) {
    const Hpd__Axis *dp = mesh_axis_with_role(mesh, AXIS_DATA);
    const Hpd__Axis *shard = mesh_axis_with_role(mesh, AXIS_SHARD);
    mesh_sizes whole = {.dp = dp ? dp->size : 1, .shard = shard ? shard->size : 1};
    whole.replica = (uint32_t)mesh_count_places(mesh) / whole.dp / whole.shard;
    return whole;
}

/* The largest mesh that so many workers fill. A sharding group shrinks only when it is the last, as
 * each worker then needs more memory. */
static mesh_sizes fit(const Hpd__Mesh *mesh, uint32_t workers) {
    mesh_sizes fitted = measure(mesh);
    uint32_t replicas = workers / fitted.replica;
    if (replicas < fitted.shard)
        fitted.shard = replicas;
    fitted.dp = replicas > 0 ? replicas / fitted.shard : 0;
    return fitted;
}

void active_set_fit_mesh(Hpd__Mesh *mesh, uint32_t size) {
    mesh_sizes fitted = fit(mesh, size);
    Hpd__Axis *dp = mesh_axis_with_role(mesh, AXIS_DATA);
    Hpd__Axis *shard = mesh_axis_with_role(mesh, AXIS_SHARD);
    if (dp)
        dp->size = fitted.dp;
    if (shard)
        shard->size = fitted.shard;
}

bool active_set_is_possible(const core_job *job, uint32_t workers, failure *shortage) {
    uint32_t needed = job->info.is_stopped ? 1 : job_min_workers(job);
    uint32_t replica = job->info.mesh ? measure(job->info.mesh).replica : 1;
    if (workers < needed && needed >= replica)
        return FAIL(shortage, "%u of the %u worker%s that it needs (--min-workers)", workers,
                    needed, needed == 1 ? "" : "s");
    if (workers < replica)
        return FAIL(shortage, "%u of the %u workers that one replica of its model needs", workers,
                    replica);
    *shortage->text = '\0';
    return true;
}

static bool is_available(const core_worker *worker) {
    return worker_is_present(worker) && worker->is_ready && !worker->links.is_barred;
}

bool active_set_would_keep(const core_worker *worker) {
    return is_available(worker) && !worker->info.is_draining;
}

/* The order in which workers get a place in the active set. */
enum { HOLDS_STATE, LACKS_STATE, IS_DRAINING, PREFERENCES };

static int preference_for(const core_worker *worker) {
    if (worker->info.is_draining)
        return IS_DRAINING;
    return worker->holds_state ? HOLDS_STATE : LACKS_STATE;
}

Hpd__Worker__Role *active_set_choose(const core_job *job, failure *shortage) {
    Hpd__Worker__Role *roles = must_allocate(job->info.world_size, sizeof *roles);
    /* A drain waits if a loss has since made it impossible. */
    uint32_t workers = job_count(job, active_set_would_keep);
    if (!active_set_is_possible(job, workers, shortage))
        workers = job_count(job, is_available);
    if (!active_set_is_possible(job, workers, shortage))
        return roles;

    mesh_sizes fitted = fit(job->info.mesh, workers);
    uint32_t places = fitted.dp * fitted.shard * fitted.replica;
    for (int preference = 0; preference < PREFERENCES; preference++) {
        FOR_EACH_WORKER (each, job) {
            if (!is_available(each) || preference_for(each) != preference)
                continue;
            if (places > 0)
                roles[each->info.rank] = HPD__WORKER__ROLE__ACTIVE;
            else if (each->holds_state)
                roles[each->info.rank] = HPD__WORKER__ROLE__DONOR;
            places -= places > 0;
        }
    }
    return roles;
}

static bool is_idle_or_leaving(const core_worker *worker) {
    return is_available(worker) && (!worker_is_active(worker) || worker->info.is_draining);
}

bool active_set_should_change(const core_job *job) {
    if (!job_is_protected(job) || job_count(job, is_idle_or_leaving) == 0)
        return false;
    Hpd__Worker__Role *roles = active_set_choose(job, &(failure){""});
    bool differs = false;
    FOR_EACH_WORKER (each, job)
        differs |= worker_is_active(each) != (roles[each->info.rank] == HPD__WORKER__ROLE__ACTIVE);
    free(roles);
    return differs;
}

static bool is_leaving(const core_worker *worker) {
    return worker_is_active(worker) && worker->info.is_draining;
}

static bool is_idle(const core_worker *worker) {
    return active_set_would_keep(worker) && !worker_is_active(worker);
}

failure active_set_describe_change(const core_job *job) {
    failure change;
    if (job_count(job, is_leaving) > 0)
        failure_format(&change, "an operator drains %s", job_list_ranks(job, is_leaving).text);
    else
        failure_format(&change, "the job can now use %s", job_list_ranks(job, is_idle).text);
    return change;
}
