/* Checks, before training starts, that a host's workers will fit in its memory and their
 * cgroup's. */
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "comm/job/job.h"
#include "common/system/cgroup.h"
#include "hp/collectives.h"
#include "hp/planning.h"
#include "runtime/sized.h"

/* A larger number of bytes counts as this one, which is also that of no limit. */
static const double MOST_BYTES = 0x1p62;

typedef bool sharing_test(const job *self, int64_t place);

/* All of the memory counts, since what is free changes as the workers start. */
static hp_memory_room add_needs(const job *joined, const int64_t *needs, sharing_test *shares,
                                double limit, const char *name) {
    hp_memory_room room = {.limit = (int64_t)fmin(limit, MOST_BYTES), .name = name};
    double needed = 0;
    for (int64_t place = 0; place < joined->size; place++) {
        if (!shares(joined, place))
            continue;
        needed += (double)needs[place];
        room.workers++;
    }
    room.needed = (int64_t)fmin(needed, MOST_BYTES);
    return room;
}

static double fullness(hp_memory_room room) {
    return (double)room.needed / (double)room.limit;
}

static hp_memory_room find_fullest(const job *joined, const int64_t *needs, int64_t limit) {
    if (limit != 0)
        return add_needs(joined, needs, job_shares_host, (double)limit, "the limit given");
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    hp_memory_room of_host =
        add_needs(joined, needs, job_shares_host, installed, "the machine's memory");
    hp_memory_room of_cgroup =
        add_needs(joined, needs, job_shares_cgroup, cgroup_memory_limit(CGROUP_FILES).amount,
                  "the cgroup's limit");
    return fullness(of_cgroup) > fullness(of_host) ? of_cgroup : of_host;
}

hp_status hp_training_find_room(hp_ctx *c, int64_t bytes, int64_t limit, hp_memory_room *room) {
    const job *joined = job_of(c);
    if (!joined || !ctx_require(c, room, "the room to fill") ||
        !(bytes >= 0 || REJECT(c, "a worker cannot need %" PRId64 " bytes", bytes)))
        return hp_check(c);
    int64_t *needs = memory_array(c, (size_t)joined->size, sizeof *needs);
    hp_comm_options options = {sizeof options, .group = joined->world,
                               .label = "the memory needed"};
    if (hp_comm_all_gather(c, &bytes, needs, 1, HP_INT64, &options) == HP_OK && needs) {
        hp_memory_room found = find_fullest(joined, needs, limit);
        SIZED_WRITE(c, room, &found, "hp_memory_room");
    }
    memory_free(c, needs);
    return c->status;
}

hp_status hp_training_check_memory(hp_ctx *c, const hp_training_plan *plan, int64_t limit) {
    hp_memory_estimate own = {sizeof own};
    hp_memory_room room = {sizeof room};
    if (!job_of(c) || hp_training_estimate_memory(c, plan, &own) != HP_OK ||
        hp_training_find_room(c, own.total - own.shared, limit, &room) != HP_OK ||
        room.needed <= room.limit)
        return hp_check(c);
    bool is_within_reach =
        fullness(room) * (double)(own.total - own.activations) < (double)own.total;
    ctx_set_error(
        c, HP_ERROR_MEMORY,
        "the run does not fit in memory: %s %s, but %s is %s. This worker's share is %s "
        "of weights, %s of gradients, %s of optimizer state and %s of activations; %s",
        room.workers == 1 ? "it needs"
                          : phrase_format("the %" PRId64 " workers here need", room.workers).text,
        phrase_bytes((double)room.needed).text, room.name, phrase_bytes((double)room.limit).text,
        phrase_bytes((double)own.weights).text, phrase_bytes((double)own.gradients).text,
        phrase_bytes((double)own.optimizer).text, phrase_bytes((double)own.activations).text,
        is_within_reach ? "recompute or a smaller micro-batch may help"
                        : "even without activations it is too much");
    return c->status;
}
