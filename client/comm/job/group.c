/* Makes groups: registers them with hpd, and gives them their communicators. */
#include "comm/job/group.h"

#include <inttypes.h>
#include <string.h>

#include "comm/collectives/skip.h"
#include "common/wire/route.h"

static communicator *add_communicator(hp_ctx *c, job *owner, uint64_t id, Hpd__Route route,
                                      const uint32_t *ranks, size_t count) {
    member_list members = {
        .communicator_id = id, .route = route, .count = (int32_t)count, .ranks = ranks};
    while (members.self + 1 < members.count && ranks[members.self] != owner->rank)
        members.self++;
    failure why;
    communicator *added = communicator_set_add(owner->communicators, &members, &why);
    if (!added)
        ctx_set_error(c, HP_ERROR_MEMORY, "%s", why.text);
    return added;
}

static Hpd__Route find_route(const job *owner, const uint32_t *ranks, size_t count) {
    return route_among(owner->links.transports.workers, ranks, count,
                       owner->links.transports.between_domains);
}

static hp_group *add_group(hp_ctx *c, job *owner, const char *name, size_t most_ranks) {
    hp_group *self = memory_array(c, 1, sizeof *self + strlen(name) + 1);
    uint32_t *ranks = self ? memory_array(c, most_ranks, sizeof *ranks) : NULL;
    if (!ranks) {
        memory_free(c, self);
        return NULL;
    }
    *self = (hp_group){.job = owner, .next = owner->groups, .ranks = ranks};
    text_copy(self->name, strlen(name) + 1, name);
    owner->groups = self;
    return self;
}

static void set_ranks(hp_group *self, const uint32_t *ranks, size_t count) {
    memcpy(self->ranks, ranks, count * sizeof *ranks);
    self->count = count;
}

bool group_add_world(hp_ctx *c, job *owner) {
    if (!owner->world)
        owner->world = add_group(c, owner, "", (size_t)owner->world_size);
    hp_group *self = owner->world;
    if (!self)
        return false;
    set_ranks(self, owner->active_ranks, (size_t)owner->size);
    self->communicator =
        add_communicator(c, owner, communicator_id_of_group(WORLD_GROUP),
                         find_route(owner, self->ranks, self->count), self->ranks, self->count);
    return self->communicator != NULL;
}

void group_suspend_all(job *owner) {
    for (hp_group *each = owner->groups; each; each = each->next) {
        each->communicator = NULL;
        each->is_outdated = each->is_of_mesh;
    }
}

void group_destroy_all(hp_ctx *c, job *owner) {
    while (owner->groups) {
        hp_group *gone = owner->groups;
        owner->groups = gone->next;
        memory_free(c, gone->ranks);
        memory_free(c, gone);
    }
}

static bool check_members(hp_ctx *c, const hp_group *self) {
    for (size_t i = 0; i < self->count; i++)
        if (self->job->links.transports.workers[self->ranks[i]]->role == HPD__WORKER__ROLE__STANDBY)
            return CTX_FAIL(c, HP_ERROR_STATE, "group %s has rank %u, which is not in the job now",
                            self->name, self->ranks[i]);
    return true;
}

/* Asks hpd for the group's id, and makes its communicator. Without a daemon there is one worker,
 * and any id serves. */
static bool form(hp_ctx *c, hp_group *self) {
    job *owner = self->job;
    if (owner->control && !check_members(c, self))
        return false;
    Hpd__Group asked = HPD__GROUP__INIT;
    asked.name = self->name;
    asked.ranks = self->ranks;
    asked.n_ranks = self->count;
    asked.id = (uint32_t)owner->communicators->count;
    asked.route = find_route(owner, self->ranks, self->count);
    Hpd__Reply *answer =
        owner->control ? job_call(c, WIRE_REQUEST(GROUP, group, &asked), HPD__REPLY__BODY_GROUP)
                       : NULL;
    if (answer && answer->group->route != asked.route)
        ctx_set_error(c, HP_ERROR_JOB,
                      "hpd gave the group the route %s, for which this worker has no links",
                      route_name(answer->group->route));
    if (ctx_ok(c))
        self->communicator = add_communicator(
            c, owner, communicator_id_of_group(answer ? answer->group->id : asked.id), asked.route,
            self->ranks, self->count);
    wire_free(answer);
    return ctx_ok(c);
}

/* The library's own calls name the world, and so a newcomer makes them alone. */
const hp_group *group_resolve(hp_ctx *c, const hp_group *given) {
    job *joined = job_of(c);
    if (!joined || (given && given->job != joined && !REJECT(c, "the group is another context's")))
        return NULL;
    hp_group *found = given ? (hp_group *)given : joined->world;
    if (joined->role == HPD__WORKER__ROLE__STANDBY && !(given && found->communicator))
        ctx_set_error(
            c, HP_ERROR_STATE,
            "a newcomer can make no collective call before its first hp_trainer_step; see "
            "hp_job_is_newcomer");
    else if (found->is_outdated)
        ctx_set_error(c, HP_ERROR_STATE,
                      "the job's workers have changed; ask the mesh for this group again");
    return ctx_ok(c) && (found->communicator || form(c, found)) ? found : NULL;
}

communicator *group_pair(hp_ctx *c, const hp_group *self, int32_t sender, int32_t receiver) {
    const uint32_t ranks[] = {self->communicator->ranks[sender],
                              self->communicator->ranks[receiver]};
    uint64_t id = communicator_id_of_pair(
        communicator_id_group(group_members(self)->communicator_id), ranks[0], ranks[1]);
    communicator *known = communicator_set_find(self->job->communicators, id);
    if (known)
        return known;
    return add_communicator(c, self->job, id, find_route(self->job, ranks, COUNT_OF(ranks)), ranks,
                            COUNT_OF(ranks));
}

void group_start(hp_ctx *c, const hp_group *self, collective *call, const char *label) {
    text_copy(call->signature.label, sizeof call->signature.label, label);
    if (!self || !job_of(c))
        return;
    if (c->comm->job->skips_collectives)
        collective_skip(call, group_members(self));
    else
        communicator_start(self->communicator, call);
}

bool group_wait(hp_ctx *c, const hp_group *self, const collective *call) {
    if (self && ctx_ok(c) && !communicator_wait(self->communicator, call))
        job_report(c, self->job->communicators->why.text);
    return ctx_ok(c);
}

static bool read_ranks(hp_ctx *c, const job *joined, const int64_t *given, int64_t count,
                       uint32_t *ranks) {
    bool is_listed[WIRE_MAX_WORLD_SIZE] = {0};
    if (!given || count < 1 || count > joined->world_size)
        return REJECT(c, "a group takes a list of 1 to %" PRId64 " ranks", joined->world_size);
    for (int64_t i = 0; i < count; i++) {
        if (given[i] < 0 || given[i] >= joined->world_size)
            return REJECT(c, "a group cannot have rank %" PRId64 " in a job of %" PRId64, given[i],
                          joined->world_size);
        if (is_listed[given[i]])
            return REJECT(c, "a group cannot have rank %" PRId64 " twice", given[i]);
        is_listed[given[i]] = true;
        ranks[i] = (uint32_t)given[i];
    }
    return is_listed[joined->rank] ||
           REJECT(c,
                  "only its members can ask for a group, and rank %" PRId64 " is not in this one",
                  joined->rank);
}

static hp_group *find_or_add(hp_ctx *c, job *owner, const char *name, const uint32_t *ranks,
                             size_t count) {
    for (hp_group *known = owner->groups; known; known = known->next)
        if (known->count == count && strcmp(known->name, name) == 0 &&
            memcmp(known->ranks, ranks, count * sizeof *ranks) == 0)
            return known;
    hp_group *added = add_group(c, owner, name, count);
    if (added)
        set_ranks(added, ranks, count);
    return added;
}

hp_group *hp_job_group(hp_ctx *c, const int64_t *given, int64_t count, const char *name) {
    uint32_t ranks[WIRE_MAX_WORLD_SIZE];
    job *joined = job_of(c);
    if (joined && name && !text_is_name(name))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a group's name must be 1 to %d bytes of printable UTF-8", NAME_SIZE - 1);
    if (!ctx_ok(c) || !joined || !read_ranks(c, joined, given, count, ranks))
        return NULL;
    hp_group *self = find_or_add(c, joined, name ? name : "unnamed", ranks, (size_t)count);
    if (!self)
        return NULL;
    self->is_outdated = false;
    bool is_to_form = !self->communicator && joined->role != HPD__WORKER__ROLE__STANDBY;
    return !is_to_form || form(c, self) ? self : NULL;
}

int64_t hp_group_size(hp_ctx *c, const hp_group *group) {
    const hp_group *found = group_resolve(c, group);
    return found ? group_members(found)->count : 0;
}

int64_t hp_group_member(hp_ctx *c, const hp_group *group) {
    const hp_group *found = group_resolve(c, group);
    return found ? group_members(found)->self : 0;
}

const char *hp_group_route(hp_ctx *c, const hp_group *group) {
    const hp_group *found = group_resolve(c, group);
    return found ? route_name(group_members(found)->route) : "";
}
