/* Starts a generation: assigns the roles, resets the links and groups, stores it and sends it. */
#include "daemon/core/generation/generation.h"

#include <stdlib.h>
#include <xxhash.h>

#include "daemon/core/generation/active_set.h"
#include "daemon/core/generation/groups.h"
#include "daemon/core/generation/meshes.h"
#include "daemon/core/generation/routes.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/records.h"

/* The secret that the members show each other. Only hpd can compute it, as each token is random and
 * known only to its worker. */
static uint64_t derive_secret(const core_job *job) {
    uint64_t secret = job->generation.counter ^ job->generation.daemon;
    FOR_EACH_WORKER (each, job)
        if (worker_is_member(each))
            secret = XXH3_64bits_withSeed(&each->token, sizeof each->token, secret);
    return secret;
}

/* The trainer's mesh as it is fitted to this generation, or NULL. */
static Hpd__Mesh *fitted_mesh(const core_job *job) {
    const Hpd__Mesh *whole = job_is_protected(job) ? job->info.mesh : NULL;
    const Hpd__Record *entry = whole ? catalog_find(&job->meshes, whole->name) : NULL;
    return entry && entry->mesh->version == job->generation.counter ? entry->mesh : NULL;
}

void generation_send(core *self, const core_job *job, const core_worker *receiver) {
    Hpd__Generation generation = HPD__GENERATION__INIT;
    generation.id = job->info.generation;
    generation.n_members = job->info.world_size;
    generation.members = job_list_members(job);
    FOR_EACH_WORKER (each, job)
        each->info.may_return =
            each->info.state == HPD__WORKER__STATE__LOST && each->may_return && !each->has_exited;
    generation.route = job->info.asked_route;
    generation.trusts_network = self->config.trusts_network;
    generation.timeout = job->info.timeout;
    generation.last_commit = job->info.last_commit;
    generation.cause = (char *)job->cause.text;
    generation.shortage = job->info.shortage;
    generation.mesh = fitted_mesh(job);
    uint64_t secret = derive_secret(job);
    FOR_EACH_WORKER (each, job) {
        generation.secret = worker_is_member(each) ? secret : 0;
        if (receiver ? each == receiver : worker_is_present(each))
            update_send(self->out, each->peer, 0, WIRE_REPLY(GENERATION, generation, &generation));
    }
    free(generation.members);
}

static void assign_roles(core *self, core_job *job) {
    if (!job_is_protected(job)) {
        FOR_EACH_WORKER (each, job)
            each->info.role = HPD__WORKER__ROLE__ACTIVE;
        return;
    }
    failure shortage;
    Hpd__Worker__Role *roles = active_set_choose(job, &shortage);
    FOR_EACH_WORKER (each, job)
        each->info.role = roles[each->info.rank];
    free(roles);

    if (*shortage.text && !*job->info.shortage)
        job->short_since = self->now;
    if (*shortage.text && !*job->info.shortage && job->info.last_commit)
        events_add(self, job, event_of_job(HPD__EVENT__KIND__WAITING),
                   "the job waits, as it has %s", shortage.text);
    job_set_text(&job->info.shortage, shortage.text);
    if (!*shortage.text)
        meshes_refit(self, job);
}

void generation_start(core *self, core_job *job, const char *cause) {
    failure_format(&job->cause, "%s", cause);
    *job->reconfiguration.text = '\0';
    job->generation.epoch = self->config.epoch;
    job->generation.daemon = self->config.identity;
    job->generation.counter++;
    job->round = (vote_round){0};
    FOR_EACH_WORKER (each, job)
        worker_forget_reports(each);

    assign_roles(self, job);
    routes_reset(job);
    groups_reset(job);
    records_store_all(self, job);
    generation_send(self, job, NULL);
}
