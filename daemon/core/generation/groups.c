/* Gives each process group its id and route, and finds the ranks of a communicator. */
#include "daemon/core/generation/groups.h"

#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/wire/communicator_id.h"
#include "common/wire/route.h"
#include "daemon/core/state/lifecycle.h"

static bool lists(const Hpd__Group *group, uint32_t rank) {
    for (size_t i = 0; i < group->n_ranks; i++)
        if (group->ranks[i] == rank)
            return true;
    return false;
}

static void add_group(core_job *job, Hpd__Group *described) {
    Hpd__Worker **members = job_list_members(job);
    described->id = (uint32_t)job->groups.count;
    described->route =
        route_among(members, described->ranks, described->n_ranks, job->links.between_domains);
    list_append(&job->groups, must(wire_copy(&described->base)));
    free(members);
}

void groups_reset(core_job *job) {
    list_clear(&job->groups, wire_free);
    Hpd__Group world = HPD__GROUP__INIT;
    world.name = "world";
    world.ranks = must_allocate(job->info.world_size, sizeof *world.ranks);
    FOR_EACH_WORKER (each, job)
        if (worker_is_active(each))
            world.ranks[world.n_ranks++] = each->info.rank;
    add_group(job, &world);
    free(world.ranks);
}

/* Until another worker tells of them, the groups with lower ids have no members. */
void groups_restore(core_job *job, const Hpd__Group *known) {
    bool is_sound = known->id > WORLD_GROUP && known->id <= WIRE_MAX_GROUPS;
    for (size_t i = 0; i < known->n_ranks; i++)
        is_sound = is_sound && known->ranks[i] < job->info.world_size;
    while (is_sound && job->groups.count <= known->id)
        add_group(job, &(Hpd__Group)HPD__GROUP__INIT);
    if (is_sound)
        job->groups.items[known->id] = job_replace_message(job->groups.items[known->id], known);
}

/* Marks the ranks in `is_member`, which has room for the whole job. */
static bool check_group(core_rpc *rpc, const Hpd__Group *asked, bool *is_member) {
    if (!text_is_name(asked->name))
        return FAIL(&rpc->why, "a group's name must be printable");
    for (size_t i = 0; i < asked->n_ranks; i++) {
        if (asked->ranks[i] >= rpc->job->info.world_size || is_member[asked->ranks[i]])
            return FAIL(&rpc->why, "group %s has rank %u twice, or the job does not have it",
                        asked->name, asked->ranks[i]);
        is_member[asked->ranks[i]] = true;
    }
    return lists(asked, rpc->worker->info.rank) ||
           FAIL(&rpc->why, "rank %u is not in group %s", rpc->worker->info.rank, asked->name);
}

static Hpd__Group *find_group(const core_job *job, const Hpd__Group *asked, const bool *is_member) {
    for (size_t id = WORLD_GROUP + 1; id < job->groups.count; id++) {
        Hpd__Group *known = job->groups.items[id];
        bool is_same = known->n_ranks == asked->n_ranks && strcmp(known->name, asked->name) == 0;
        for (size_t i = 0; is_same && i < known->n_ranks; i++)
            is_same = is_member[known->ranks[i]];
        if (is_same)
            return known;
    }
    return NULL;
}

bool groups_handle_group(core_rpc *rpc) {
    core_job *job = rpc->job;
    Hpd__Group asked = *rpc->request->group;
    bool is_member[WIRE_MAX_WORLD_SIZE] = {0};
    if (!generation_equal(asked.generation, &job->generation))
        return true;
    if (!check_group(rpc, &asked, is_member))
        return false;
    Hpd__Group *formed = find_group(job, &asked, is_member);
    if (!formed && job->groups.count > WIRE_MAX_GROUPS)
        return FAIL(&rpc->why, "job %s already has its limit of %d groups", job->info.name,
                    WIRE_MAX_GROUPS);
    if (!formed) {
        add_group(job, &asked);
        formed = job->groups.items[asked.id];
    }
    if (memcmp(formed->ranks, asked.ranks, asked.n_ranks * sizeof *asked.ranks) != 0)
        lifecycle_fail(rpc->core, job,
                       "rank %u lists the members of group %s in another order than it has; "
                       "give each order a name of its own",
                       rpc->worker->info.rank, asked.name);
    else
        update_send(rpc->core->out, rpc->peer, rpc->request->id, WIRE_REPLY(GROUP, group, formed));
    return true;
}

bool groups_find_communicator(const core_job *job, uint64_t communicator_id,
                              communicator_members *out) {
    if (communicator_id_group(communicator_id) >= job->groups.count)
        return false;
    const Hpd__Group *group = job->groups.items[communicator_id_group(communicator_id)];
    *out = (communicator_members){.count = (uint32_t)group->n_ranks, .ranks = group->ranks};
    if (!communicator_id_is_pair(communicator_id, out->pair))
        return communicator_id == communicator_id_of_group(group->id) && group->n_ranks > 0;
    out->count = COUNT_OF(out->pair);
    out->ranks = out->pair;
    return out->pair[0] != out->pair[1] && lists(group, out->pair[0]) && lists(group, out->pair[1]);
}
