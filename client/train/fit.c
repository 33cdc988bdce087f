/* Compares what a host's workers will need with the memory that there is. */
#include <inttypes.h>
#include <unistd.h>

#include "comm/job.h"
#include "runtime/cgroup.h"
#include "train/estimate.h"

/* Memory that some workers share. It is taken whole: what is free changes as they start. */
typedef struct allowance {
    const char *name;
    double bytes;
    bool is_of_cgroup;
} allowance;

static void check(hp_ctx *c, hp_training_plan plan, int64_t activations, allowance shared) {
    double needed = 0;
    int64_t sharers = 0;
    for (plan.rank = 0; plan.rank < plan.workers; plan.rank++) {
        if (!(shared.is_of_cgroup ? job_shares_cgroup : job_shares_host)(c->job, plan.rank))
            continue;
        needed += (double)estimate_for_rank(c, &plan, activations).total;
        sharers++;
    }
    if (needed <= shared.bytes)
        return;
    plan.rank = c->job->rank;
    hp_memory_estimate own = estimate_for_rank(c, &plan, activations);
    bool is_within_reach = needed - (double)(sharers * activations) < shared.bytes;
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

hp_status hp_check_memory_fits(hp_ctx *c, const hp_training_plan *given, int64_t limit) {
    hp_training_plan plan;
    if (!estimate_read_plan(c, given, &plan) || !job_of(c))
        return hp_check(c);
    plan.workers = c->job->size;
    int64_t activations = plan.activations > 0 ? plan.activations : estimate_activations(c, &plan);
    if (limit != 0) {
        check(c, plan, activations, (allowance){"the limit given", (double)limit});
        return c->status;
    }
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    check(c, plan, activations,
          (allowance){"the cgroup's limit", cgroup_memory_limit(CGROUP_FILES).amount, true});
    check(c, plan, activations, (allowance){"the machine's memory", installed});
    return c->status;
}
