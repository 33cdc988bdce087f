/* Forms the groups that collectives run on. */
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/wire/route.h"
#include "common/wire/signature.h"
#include "daemon/core/handlers.h"

static bool lists(const Hpd__Group *group, uint32_t rank) {
    for (size_t i = 0; i < group->n_ranks; i++)
        if (group->ranks[i] == rank)
            return true;
    return false;
}

static void add_group(job *owner, Hpd__Group *described) {
    Hpd__Worker **members = job_list_members(owner);
    described->id = (uint32_t)owner->groups.count;
    described->route =
        route_among(members, described->ranks, described->n_ranks, owner->links.between_domains);
    list_append(&owner->groups, must(wire_copy(&described->base)));
    free(members);
}

void groups_reset(job *owner) {
    list_clear(&owner->groups, wire_free);
    Hpd__Group crew = HPD__GROUP__INIT;
    crew.name = "world";
    crew.ranks = must_allocate(owner->info.world_size, sizeof *crew.ranks);
    FOR_EACH_WORKER (each, owner)
        if (worker_is_in_crew(each))
            crew.ranks[crew.n_ranks++] = each->info.rank;
    add_group(owner, &crew);
    free(crew.ranks);
}

/* Until another worker tells of them, the groups with lower ids have no members. */
void groups_restore(job *owner, const Hpd__Group *known) {
    bool is_sound = known->id > WORLD_GROUP && known->id <= WIRE_MAX_GROUPS;
    for (size_t i = 0; i < known->n_ranks; i++)
        is_sound = is_sound && known->ranks[i] < owner->info.world_size;
    while (is_sound && owner->groups.count <= known->id)
        add_group(owner, &(Hpd__Group)HPD__GROUP__INIT);
    if (is_sound)
        owner->groups.items[known->id] = job_replace_message(owner->groups.items[known->id], known);
}

/* Marks the ranks in `is_member`, which has room for the whole job. */
static bool check_group(call *from, const Hpd__Group *asked, bool *is_member) {
    if (!text_is_name(asked->name))
        return FAIL(&from->why, "a group's name must be printable");
    for (size_t i = 0; i < asked->n_ranks; i++) {
        if (asked->ranks[i] >= from->job->info.world_size || is_member[asked->ranks[i]])
            return FAIL(&from->why, "group %s has rank %u twice, or the job does not have it",
                        asked->name, asked->ranks[i]);
        is_member[asked->ranks[i]] = true;
    }
    return lists(asked, from->worker->info.rank) ||
           FAIL(&from->why, "rank %u is not in group %s", from->worker->info.rank, asked->name);
}

static Hpd__Group *find_group(const job *owner, const Hpd__Group *asked, const bool *is_member) {
    for (size_t id = WORLD_GROUP + 1; id < owner->groups.count; id++) {
        Hpd__Group *known = owner->groups.items[id];
        bool is_same = known->n_ranks == asked->n_ranks && strcmp(known->name, asked->name) == 0;
        for (size_t i = 0; is_same && i < known->n_ranks; i++)
            is_same = is_member[known->ranks[i]];
        if (is_same)
            return known;
    }
    return NULL;
}

bool groups_form(call *from) {
    job *owner = from->job;
    Hpd__Group asked = *from->request->group;
    bool is_member[WIRE_MAX_WORLD_SIZE] = {0};
    if (!generation_equal(asked.generation, &owner->generation))
        return true;
    if (!check_group(from, &asked, is_member))
        return false;
    Hpd__Group *formed = find_group(owner, &asked, is_member);
    if (!formed && owner->groups.count > WIRE_MAX_GROUPS)
        return FAIL(&from->why, "job %s already has its limit of %d groups", owner->info.name,
                    WIRE_MAX_GROUPS);
    if (!formed) {
        add_group(owner, &asked);
        formed = owner->groups.items[asked.id];
    }
    if (memcmp(formed->ranks, asked.ranks, asked.n_ranks * sizeof *asked.ranks) != 0)
        job_fail(from->core, owner,
                 "rank %u lists the members of group %s in another order than it has; "
                 "give each order a name of its own",
                 from->worker->info.rank, asked.name);
    else
        update_send(from->core->out, from->peer, from->request->id,
                    WIRE_REPLY(GROUP, group, formed));
    return true;
}

bool groups_find_communicator(const job *owner, uint64_t communicator_id,
                              communicator_members *out) {
    if (communicator_id_group(communicator_id) >= owner->groups.count)
        return false;
    const Hpd__Group *group = owner->groups.items[communicator_id_group(communicator_id)];
    *out = (communicator_members){.count = (uint32_t)group->n_ranks, .ranks = group->ranks};
    if (!communicator_id_is_pair(communicator_id, out->pair))
        return communicator_id == communicator_id_of_group(group->id) && group->n_ranks > 0;
    out->count = COUNT_OF(out->pair);
    out->ranks = out->pair;
    return out->pair[0] != out->pair[1] && lists(group, out->pair[0]) && lists(group, out->pair[1]);
}
