/* Works out a job's route from what its workers ask for, and from who can share memory. */
#include "daemon/core/generation/routes.h"

#include <math.h>
#include <string.h>

#include "common/wire/route.h"

static bool could_share(const Hpd__Worker *a, const Hpd__Worker *b) {
    return a->shm_namespace != 0 && a->shm_namespace == b->shm_namespace &&
           strcmp(a->host, b->host) == 0;
}

/* Refuses a newcomer that cannot share memory with a job on the route shm. If that were found out
 * only while linking, it would fail the job. */
static bool check_newcomer_shares(core_rpc *rpc, const core_job *job, const Hpd__Join *join) {
    Hpd__Worker newcomer = HPD__WORKER__INIT;
    newcomer.host = join->host;
    newcomer.shm_namespace = join->shm_namespace;
    FOR_EACH_WORKER (each, job)
        if (worker_is_present(each) && each->token != 0 && each->token != join->token &&
            !could_share(&newcomer, &each->info))
            return FAIL(&rpc->why, "job %s has the route shm, and runs on %s", job->info.name,
                        each->info.host);
    return true;
}

bool routes_check_allowed(core_rpc *rpc, const Hpd__Join *join) {
    Hpd__Route wanted = join->route;
    Hpd__Route forced = rpc->core->config.route;
    if (wanted > HPD__ROUTE__SHM)
        return FAIL(&rpc->why, "hpd %s does not know that route", HP_VERSION);
    if (forced != HPD__ROUTE__AUTO && wanted != HPD__ROUTE__AUTO && wanted != forced)
        return FAIL(&rpc->why,
                    "this worker asks for the route %s, but hpd was started with --route %s",
                    route_name(wanted), route_name(forced));
    return true;
}

bool routes_admit(core_rpc *rpc, core_job *job, const Hpd__Join *join) {
    Hpd__Route wanted = join->route;
    Hpd__Route *asked = &job->info.asked_route;
    if (*asked != HPD__ROUTE__AUTO && wanted != HPD__ROUTE__AUTO && wanted != *asked)
        return FAIL(&rpc->why,
                    "this worker asks for the route %s, but another of job %s asked for %s",
                    route_name(wanted), job->info.name, route_name(*asked));
    if (job->info.state == HPD__JOB__STATE__RUNNING)
        return *asked != HPD__ROUTE__SHM || check_newcomer_shares(rpc, job, join);
    if (*asked == HPD__ROUTE__AUTO)
        *asked = wanted != HPD__ROUTE__AUTO ? wanted : rpc->core->config.route;
    return true;
}

void routes_summarize(core_job *job) {
    uint32_t shm_domains = 0;
    FOR_EACH_WORKER (each, job)
        shm_domains += worker_is_member(each) && each->info.shm_domain == each->info.rank;
    job->info.route = shm_domains > 1 ? job->links.between_domains : HPD__ROUTE__SHM;
    job->info.shares_memory = shm_domains < job_count(job, worker_is_member);
}

/* The lowest rank with which the worker should be able to share memory. */
static uint32_t find_shm_domain(const core_job *job, const core_worker *placed) {
    Hpd__Route asked = job->info.asked_route;
    if (worker_is_member(placed) && (asked == HPD__ROUTE__AUTO || asked == HPD__ROUTE__SHM))
        for (const core_worker *first = job->workers; first < placed; first++)
            if (worker_is_member(first) && could_share(&placed->info, &first->info))
                return first->info.rank;
    return placed->info.rank;
}

void routes_reset(core_job *job) {
    wire_free(job->links.answer);
    bool is_brokered = job->info.asked_route == HPD__ROUTE__BROKER;
    job->links =
        (job_links){.between_domains = is_brokered ? HPD__ROUTE__BROKER : HPD__ROUTE__DIRECT,
                    .history = job->links.history};
    FOR_EACH_WORKER (each, job) {
        each->links =
            (worker_links){.connection = each->connection, .is_barred = each->links.is_barred};
        each->info.shm_domain = find_shm_domain(job, each);
        job_set_text(&each->info.endpoint, NULL);
    }
    routes_summarize(job);
}

/* After a fallback to the broker the workers test their direct links in the background, so a
 * partition that lasts costs nothing more. The links have to work for a lease, and for twice as
 * long after each return that has not lasted: a link that comes and goes stalls the job each time
 * that it is trusted. */
enum { MOST_DOUBLINGS = 7 };

static bool misses_a_peer(const core_worker *worker) {
    return worker_is_member(worker) && !(worker->progress && worker->progress->reaches_peers);
}

void routes_watch_fallback(const core *self, core_job *job) {
    job_links *state = &job->links;
    if (state->can_return_to_direct || !job_is_protected(job) || !job_generation_has_committed(job))
        return;
    if (job_count(job, misses_a_peer) > 0) {
        state->direct_works_since = 0;
        return;
    }
    if (state->direct_works_since == 0)
        state->direct_works_since = self->now;
    double probation = ldexp(self->config.lease, state->history.returns);
    state->can_return_to_direct = self->now - state->direct_works_since > probation;
    state->history.returns +=
        state->can_return_to_direct && state->history.returns < MOST_DOUBLINGS;
}

bool routes_can_return_to_direct(const core_job *job) {
    return job->links.can_return_to_direct && job_is_protected(job);
}
