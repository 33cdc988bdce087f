/* Checks, before training starts, that a host's workers will fit in its memory, their cgroup's
 * and their GPUs'. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "comm/job/job.h"
#include "common/system/cgroup.h"
#include "device/gpu.h"
#include "hp/collectives.h"
#include "hp/planning.h"
#include "optim/optimizer.h"
#include "parallel/plan/plan.h"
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

/* Each worker's `own`, by place, for memory_free. NULL after an error. */
static int64_t *gather(hp_ctx *c, const job *joined, int64_t own, const char *label) {
    int64_t *all = memory_array(c, (size_t)joined->size, sizeof *all);
    hp_comm_options options = {sizeof options, .group = joined->world, .label = label};
    if (hp_comm_all_gather(c, &own, all, 1, HP_INT64, &options) == HP_OK)
        return all;
    memory_free(c, all);
    return NULL;
}

static bool check_question(hp_ctx *c, int64_t bytes, const hp_memory_room *room) {
    return job_of(c) && ctx_require(c, room, "the room to fill") &&
           (bytes >= 0 || REJECT(c, "a worker cannot need %" PRId64 " bytes", bytes));
}

hp_status hp_training_find_room(hp_ctx *c, int64_t bytes, int64_t limit, hp_memory_room *room) {
    if (!check_question(c, bytes, room))
        return hp_check(c);
    const job *joined = c->comm->job;
    int64_t *needs = gather(c, joined, bytes, "the memory needed");
    if (needs) {
        hp_memory_room found = find_fullest(joined, needs, limit);
        SIZED_WRITE(c, room, &found, "hp_memory_room");
    }
    memory_free(c, needs);
    return c->status;
}

/* Whether the workers at two places of one host have the same GPU is told by its name. A launcher
 * that shows each worker only its own gives them all one name, so its list is a part of that. */
static int64_t identify(const device *where) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    uint64_t seed = visible ? XXH3_64bits(visible, strlen(visible)) : 0;
    return (int64_t)XXH3_64bits_withSeed(where->name, strlen(where->name), seed);
}

static bool shares_gpu(const job *joined, const int64_t *identities, int64_t place) {
    return job_shares_host(joined, place) && identities[place] == identities[joined->place];
}

static hp_memory_room add_device_needs(const job *joined, const int64_t *needs,
                                       const int64_t *identities) {
    hp_memory_room room = {.limit = (int64_t)MOST_BYTES, .name = "the GPU's memory"};
    double needed = 0;
    for (int64_t place = 0; place < joined->size; place++) {
        if (!shares_gpu(joined, identities, place))
            continue;
        needed += (double)needs[place];
        room.workers++;
    }
    room.needed = (int64_t)fmin(needed, MOST_BYTES);
    return room;
}

/* What the workers on a GPU can have of it: what is free, and what they hold already. -1 without a
 * driver that tells. None of them allocates meanwhile, as they are between collective calls, and
 * all take the least that any has seen, so they find the same. */
static int64_t find_available(hp_ctx *c, gpu *g, const int64_t *identities) {
    const job *joined = c->comm->job;
    int64_t own = g ? gpu_free_bytes(c, g) : -1;
    int64_t *unused = gather(c, joined, own, "the device memory free");
    int64_t *held = gather(c, joined, g ? g->memory.reserved_bytes : 0, "the device memory held");
    int64_t least = own;
    int64_t all_held = 0;
    for (int64_t place = 0; unused && held && place < joined->size; place++) {
        if (!shares_gpu(joined, identities, place))
            continue;
        least = min_i64(least, unused[place]);
        all_held += held[place];
    }
    memory_free(c, unused);
    memory_free(c, held);
    return least < 0 ? -1 : least + all_held;
}

/* The workers on a GPU share its memory, but each has an HP_DEVICE_MEMORY of its own. */
static hp_memory_room find_fullest_of_gpu(const gpu *g, hp_memory_room shared, int64_t bytes,
                                          int64_t available) {
    shared.limit = available < 0 ? g->properties.memory_bytes : available;
    if (available >= 0)
        shared.name = "the GPU's free memory";
    hp_memory_room own = {
        .limit = g->memory.limit_bytes, .needed = bytes, .workers = 1, .name = "HP_DEVICE_MEMORY"};
    return fullness(own) > fullness(shared) ? own : shared;
}

static hp_memory_room find_room_on(hp_ctx *c, const device *where, int64_t bytes, int64_t limit) {
    const job *joined = c->comm->job;
    int64_t *needs = gather(c, joined, bytes, "the device memory needed");
    int64_t *identities = gather(c, joined, identify(where), "who shares a GPU");
    hp_memory_room room =
        needs && identities ? add_device_needs(joined, needs, identities) : (hp_memory_room){0};
    int64_t available = identities ? find_available(c, where->gpu, identities) : -1;
    if (where->gpu && limit == 0) {
        room = find_fullest_of_gpu(where->gpu, room, bytes, available);
    } else if (where->gpu) {
        room.limit = limit;
        room.name = "the limit given";
    }
    memory_free(c, needs);
    memory_free(c, identities);
    return room;
}

hp_status hp_training_find_device_room(hp_ctx *c, int64_t bytes, int64_t limit,
                                       hp_memory_room *room) {
    if (!check_question(c, bytes, room))
        return hp_check(c);
    hp_memory_room found = find_room_on(c, c->tensor->device, bytes, limit);
    if (ctx_ok(c))
        SIZED_WRITE(c, room, &found, "hp_memory_room");
    return c->status;
}

/* `total` is this worker's bytes in the memory that is too small, and `activations` those of them
 * that it could cut down. */
static void refuse(hp_ctx *c, const hp_memory_estimate *own, hp_memory_room room, int64_t total,
                   int64_t activations) {
    bool is_within_reach = fullness(room) * (double)(total - activations) < (double)total;
    ctx_set_error(
        c, HP_ERROR_MEMORY,
        "the run does not fit in memory: %s %s, but %s is %s. This worker's share is %s "
        "of weights, %s of gradients, %s of optimizer state and %s of activations; %s",
        room.workers == 1 ? "it needs"
                          : phrase_format("the %" PRId64 " workers here need", room.workers).text,
        phrase_bytes((double)room.needed).text, room.name, phrase_bytes((double)room.limit).text,
        phrase_bytes((double)own->weights).text, phrase_bytes((double)own->gradients).text,
        phrase_bytes((double)own->optimizer).text, phrase_bytes((double)own->activations).text,
        is_within_reach ? "recompute or a smaller micro-batch may help"
                        : "even without activations it is too much");
}

hp_status hp_training_check_memory(hp_ctx *c, const hp_training_plan *plan, int64_t limit) {
    hp_memory_estimate own = {sizeof own};
    hp_memory_room of_host = {sizeof of_host};
    if (!job_of(c) || hp_training_estimate_memory(c, plan, &own) != HP_OK ||
        hp_training_find_room(c, own.total - own.shared, limit, &of_host) != HP_OK)
        return hp_check(c);
    parallel_plan *applied = parallel_of(c, plan->optimizer->model);
    if (!applied)
        return c->status;
    hp_memory_room of_device = find_room_on(c, parallel_device(c, applied), own.device_total, 0);
    object_release(c, applied);
    if (of_device.needed > of_device.limit)
        refuse(c, &own, of_device, own.device_total, own.activations);
    else if (of_host.needed > of_host.limit)
        refuse(c, &own, of_host, own.total, own.device_total > 0 ? 0 : own.activations);
    return c->status;
}
