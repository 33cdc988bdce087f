/* Chooses who trains. Only the data-parallel axes of a mesh shrink. */
#include <stdlib.h>
#include <string.h>

#include "common/layout/layout.h"
#include "common/program/must.h"
#include "daemon/core/handlers.h"

static Hpd__Axis *find_axis(const Hpd__Mesh *mesh, const char *name) {
    for (size_t axis = 0; axis < mesh->n_axes; axis++)
        if (strcmp(mesh->axes[axis]->name, name) == 0)
            return mesh->axes[axis];
    return NULL;
}

typedef struct extent {
    uint32_t dp;
    uint32_t shard;
    uint32_t replica; /* the places along all the other axes */
} extent;

static extent measure(const Hpd__Mesh *mesh) {
    const Hpd__Axis *dp = find_axis(mesh, "dp");
    const Hpd__Axis *shard = find_axis(mesh, "shard");
    extent whole = {.dp = dp ? dp->size : 1, .shard = shard ? shard->size : 1};
    whole.replica = (uint32_t)mesh_count_places(mesh) / whole.dp / whole.shard;
    return whole;
}

/* A sharding group shrinks only when one is left, as each worker then needs more memory. */
static extent fit(const Hpd__Mesh *mesh, uint32_t workers) {
    extent fitted = measure(mesh);
    uint32_t replicas = workers / fitted.replica;
    if (replicas < fitted.shard)
        fitted.shard = replicas;
    fitted.dp = replicas > 0 ? replicas / fitted.shard : 0;
    return fitted;
}

void crew_fit_mesh(Hpd__Mesh *mesh, uint32_t size) {
    extent fitted = fit(mesh, size);
    if (find_axis(mesh, "dp"))
        find_axis(mesh, "dp")->size = fitted.dp;
    if (find_axis(mesh, "shard"))
        find_axis(mesh, "shard")->size = fitted.shard;
}

bool crew_is_possible(const job *owner, uint32_t workers, failure *shortage) {
    uint32_t needed = owner->info.is_stopped ? 1 : job_min_workers(owner);
    uint32_t replica = owner->info.mesh ? measure(owner->info.mesh).replica : 1;
    if (workers < needed && needed >= replica)
        return FAIL(shortage, "%u of the %u worker%s that it needs (--min-workers)", workers,
                    needed, needed == 1 ? "" : "s");
    if (workers < replica)
        return FAIL(shortage, "%u of the %u workers that one replica of its model needs", workers,
                    replica);
    *shortage->text = '\0';
    return true;
}

static bool is_available(const worker *candidate) {
    return worker_is_present(candidate) && candidate->is_ready && !candidate->links.is_barred;
}

bool crew_would_keep(const worker *candidate) {
    return is_available(candidate) && !candidate->info.is_draining;
}

/* The lowest first. */
enum { HOLDS_STATE, LACKS_STATE, IS_DRAINING, PREFERENCES };

static int preference_for(const worker *candidate) {
    if (candidate->info.is_draining)
        return IS_DRAINING;
    return candidate->holds_state ? HOLDS_STATE : LACKS_STATE;
}

Hpd__Worker__Role *crew_choose(const job *owner, failure *shortage) {
    Hpd__Worker__Role *roles = must_allocate(owner->info.world_size, sizeof *roles);
    /* A drain waits if a loss has since made it impossible. */
    uint32_t workers = job_count(owner, crew_would_keep);
    if (!crew_is_possible(owner, workers, shortage))
        workers = job_count(owner, is_available);
    if (!crew_is_possible(owner, workers, shortage))
        return roles;

    extent fitted = fit(owner->info.mesh, workers);
    uint32_t places = fitted.dp * fitted.shard * fitted.replica;
    for (int preference = 0; preference < PREFERENCES; preference++) {
        FOR_EACH_WORKER (each, owner) {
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

static bool is_idle_or_leaving(const worker *candidate) {
    return is_available(candidate) &&
           (!worker_is_in_crew(candidate) || candidate->info.is_draining);
}

bool crew_should_change(const job *owner) {
    if (!job_is_protected(owner) || job_count(owner, is_idle_or_leaving) == 0)
        return false;
    Hpd__Worker__Role *roles = crew_choose(owner, &(failure){""});
    bool differs = false;
    FOR_EACH_WORKER (each, owner)
        differs |= worker_is_in_crew(each) != (roles[each->info.rank] == HPD__WORKER__ROLE__ACTIVE);
    free(roles);
    return differs;
}

static bool is_leaving(const worker *candidate) {
    return worker_is_in_crew(candidate) && candidate->info.is_draining;
}

static bool is_idle(const worker *candidate) {
    return crew_would_keep(candidate) && !worker_is_in_crew(candidate);
}

failure crew_describe_change(const job *owner) {
    failure change;
    if (job_count(owner, is_leaving) > 0)
        failure_format(&change, "an operator drains %s", job_list_ranks(owner, is_leaving).text);
    else
        failure_format(&change, "the job can now use %s", job_list_ranks(owner, is_idle).text);
    return change;
}
