/* Checks, before training starts, that a host's workers will fit in its memory and their
 * cgroup's. */
#include <inttypes.h>
#include <unistd.h>

#include "comm/job/job.h"
#include "hp/collectives.h"
#include "hp/planning.h"
#include "runtime/cgroup.h"

/* Memory that some workers share. All of it counts, since what is free changes as they start. */
typedef struct memory_limit {
    const char *name;
    double bytes;
    bool is_of_cgroup;
} memory_limit;

/* The bytes that a worker needs, as it tells the others. */
typedef struct memory_need {
    int64_t total;
    int64_t activations;
} memory_need;

static void check_limit(hp_ctx *c, const memory_need *needs, hp_memory_estimate own,
                        memory_limit shared) {
    double needed = 0;
    double activations = 0;
    int64_t sharers = 0;
    for (int64_t place = 0; place < c->comm->job->size; place++) {
        if (!(shared.is_of_cgroup ? job_shares_cgroup : job_shares_host)(c->comm->job, place))
            continue;
        needed += (double)needs[place].total;
        activations += (double)needs[place].activations;
        sharers++;
    }
    if (needed <= shared.bytes)
        return;
    bool is_within_reach = needed - activations < shared.bytes;
    ctx_set_error(c, HP_ERROR_MEMORY,
                  "the run does not fit in memory: %s %s, but %s is %s. This worker's share is %s "
                  "of weights, %s of gradients, %s of optimizer state and %s of activations; %s",
                  sharers == 1 ? "it needs"
                               : phrase_format("the %" PRId64 " workers here need", sharers).text,
                  phrase_bytes(needed).text, shared.name, phrase_bytes(shared.bytes).text,
                  phrase_bytes((double)own.weights).text, phrase_bytes((double)own.gradients).text,
                  phrase_bytes((double)own.optimizer).text,
                  phrase_bytes((double)own.activations).text,
                  is_within_reach ? "recompute or a smaller micro-batch may help"
                                  : "even without activations it is too much");
}

static void check_limits(hp_ctx *c, const memory_need *needs, hp_memory_estimate own,
                         int64_t limit) {
    if (limit != 0) {
        check_limit(c, needs, own,
                    (memory_limit){.name = "the limit given", .bytes = (double)limit});
        return;
    }
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    check_limit(c, needs, own,
                (memory_limit){.name = "the cgroup's limit",
                               .bytes = cgroup_memory_limit(CGROUP_FILES).amount,
                               .is_of_cgroup = true});
    check_limit(c, needs, own, (memory_limit){.name = "the machine's memory", .bytes = installed});
}

hp_status hp_training_check_memory(hp_ctx *c, const hp_training_plan *plan, int64_t limit) {
    hp_memory_estimate own = {sizeof own};
    if (!job_of(c) || hp_training_estimate_memory(c, plan, &own) != HP_OK)
        return hp_check(c);
    memory_need *needs = memory_array(c, (size_t)c->comm->job->size, sizeof *needs);
    if (hp_comm_all_gather(c, &(memory_need){.total = own.total, .activations = own.activations},
                           needs, sizeof *needs / sizeof(int64_t), HP_INT64,
                           &(hp_comm_options){sizeof(hp_comm_options), .group = c->comm->job->world,
                                              .label = "the memory needed"}) == HP_OK &&
        needs)
        check_limits(c, needs, own, limit);
    memory_free(c, needs);
    return c->status;
}
