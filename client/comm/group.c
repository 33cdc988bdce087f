/* Asks hpd for groups, and gives them their lanes. */
#include "comm/group.h"

#include <inttypes.h>
#include <string.h>

#include "common/route.h"

static lane *add_lane(hp_ctx *c, job *owner, uint64_t key, Hpd__Route route, const uint32_t *ranks,
                      size_t count) {
    roster members = {key, route, (int32_t)count, 0, ranks};
    while (members.self + 1 < members.count && ranks[members.self] != owner->rank)
        members.self++;
    failure why;
    lane *added = lanes_add(owner->lanes, &members, &why);
    if (!added)
        ctx_set_error(c, HP_ERROR_MEMORY, "%s", why.text);
    return added;
}

static Hpd__Route find_route(const job *owner, const uint32_t *ranks, size_t count) {
    return route_among(owner->links.workers, ranks, count, owner->links.between_islands);
}

static hp_group *add_group(hp_ctx *c, job *owner, const Hpd__Group *formed) {
    size_t name_size = strlen(formed->name) + 1;
    hp_group *self = memory_allocate(c, sizeof *self + name_size);
    lane *own = self ? add_lane(c, owner, lane_of_group(formed->id), formed->route, formed->ranks,
                                formed->n_ranks)
                     : NULL;
    if (!own) {
        memory_free(c, self);
        return NULL;
    }
    *self = (hp_group){owner, own, owner->groups};
    memcpy(self->name, formed->name, name_size);
    owner->groups = self;
    return self;
}

bool group_add_world(hp_ctx *c, job *owner) {
    uint32_t ranks[WIRE_MAX_WORLD_SIZE] = {0};
    for (uint32_t rank = 0; rank < owner->size; rank++)
        ranks[rank] = rank;
    Hpd__Group world = HPD__GROUP__INIT;
    world.n_ranks = (size_t)owner->size;
    world.ranks = ranks;
    world.route = find_route(owner, ranks, world.n_ranks);
    owner->world = add_group(c, owner, &world);
    return owner->world != NULL;
}

const hp_group *group_resolve(hp_ctx *c, const hp_group *given) {
    const job *joined = job_of(c);
    if (!joined || (given && given->job != joined && !REJECT(c, "the group is another context's")))
        return NULL;
    return given ? given : joined->world;
}

lane *group_pair(hp_ctx *c, const hp_group *self, int32_t sender, int32_t receiver) {
    const uint32_t ranks[] = {self->lane->ranks[sender], self->lane->ranks[receiver]};
    uint64_t key = lane_of_pair(lane_group(self->lane->exchange.members.lane), ranks[0], ranks[1]);
    lane *known = lanes_find(self->job->lanes, key);
    return known ? known
                 : add_lane(c, self->job, key, find_route(self->job, ranks, COUNT_OF(ranks)), ranks,
                            COUNT_OF(ranks));
}

void group_start(hp_ctx *c, const hp_group *self, collective *call, const char *label) {
    text_copy(call->signature.label, sizeof call->signature.label, label);
    if (self && job_of(c))
        lane_start(self->lane, call);
}

bool group_await(hp_ctx *c, const hp_group *self, const collective *call) {
    if (self && ctx_ok(c) && !lane_wait(self->lane, call))
        ctx_set_error(c, HP_ERROR_JOB, "%s", self->job->lanes->why.text);
    return ctx_ok(c);
}

static bool read_ranks(hp_ctx *c, const job *joined, const int64_t *given, int64_t count,
                       uint32_t *ranks) {
    bool is_listed[WIRE_MAX_WORLD_SIZE] = {0};
    if (!given || count < 1 || count > joined->size)
        return REJECT(c, "a group takes a list of 1 to %" PRId64 " ranks", joined->size);
    for (int64_t i = 0; i < count; i++) {
        if (given[i] < 0 || given[i] >= joined->size)
            return REJECT(c, "a group cannot have rank %" PRId64 " in a job of %" PRId64, given[i],
                          joined->size);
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

static hp_group *find_group(const job *joined, const Hpd__Group *asked) {
    for (hp_group *known = joined->groups; known; known = known->next)
        if ((size_t)known->lane->exchange.members.count == asked->n_ranks &&
            strcmp(known->name, asked->name) == 0 &&
            memcmp(known->lane->ranks, asked->ranks, asked->n_ranks * sizeof *asked->ranks) == 0)
            return known;
    return NULL;
}

/* Without a daemon there is one worker, and any number serves. */
static bool form(hp_ctx *c, const job *joined, Hpd__Group *asked) {
    asked->id = (uint32_t)joined->lanes->count;
    asked->route = find_route(joined, asked->ranks, asked->n_ranks);
    if (!joined->control)
        return true;
    Hpd__Reply *answer = job_call(c, WIRE_REQUEST(GROUP, group, asked), HPD__REPLY__BODY_GROUP);
    if (answer && answer->group->route != asked->route)
        ctx_set_error(c, HP_ERROR_JOB,
                      "hpd gave the group the route %s, for which this worker has no links",
                      route_name(answer->group->route));
    if (answer)
        asked->id = answer->group->id;
    wire_free(answer);
    return ctx_ok(c);
}

hp_group *hp_job_group(hp_ctx *c, const int64_t *given, int64_t count, const char *name) {
    uint32_t ranks[WIRE_MAX_WORLD_SIZE];
    job *joined = job_of(c);
    if (joined && name && !text_is_name(name))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a group's name must be 1 to %d bytes of printable UTF-8", NAME_SIZE - 1);
    if (!ctx_ok(c) || !joined || !read_ranks(c, joined, given, count, ranks))
        return NULL;
    Hpd__Group asked = HPD__GROUP__INIT;
    asked.name = (char *)(name ? name : "unnamed");
    asked.n_ranks = (size_t)count;
    asked.ranks = ranks;
    hp_group *known = find_group(joined, &asked);
    return known || !form(c, joined, &asked) ? known : add_group(c, joined, &asked);
}

int64_t hp_group_size(hp_ctx *c, const hp_group *group) {
    const hp_group *found = group_resolve(c, group);
    return found ? found->lane->exchange.members.count : 0;
}

int64_t hp_group_member(hp_ctx *c, const hp_group *group) {
    const hp_group *found = group_resolve(c, group);
    return found ? found->lane->exchange.members.self : 0;
}

const char *hp_group_route(hp_ctx *c, const hp_group *group) {
    const hp_group *found = group_resolve(c, group);
    return found ? route_name(found->lane->exchange.members.route) : "";
}
