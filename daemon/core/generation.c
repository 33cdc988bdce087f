/* Starts a job's generations, and announces them. */
#include <stdlib.h>
#include <xxhash.h>

#include "daemon/core/handlers.h"

/* The tokens are random, and each is known only to its worker. */
static uint64_t derive_secret(const job *running) {
    uint64_t secret = running->generation.counter ^ running->generation.daemon;
    FOR_EACH_WORKER (each, running)
        if (worker_is_member(each))
            secret = XXH3_64bits_withSeed(&each->token, sizeof each->token, secret);
    return secret;
}

static Hpd__Mesh *fitted_mesh(const job *owner) {
    const Hpd__Mesh *whole = job_is_protected(owner) ? owner->info.mesh : NULL;
    const Hpd__Record *entry = whole ? catalog_find(&owner->meshes, whole->name) : NULL;
    return entry && entry->mesh->version == owner->generation.counter ? entry->mesh : NULL;
}

void generation_send(core *self, const job *owner, const worker *receiver) {
    Hpd__Generation generation = HPD__GENERATION__INIT;
    generation.id = owner->info.generation;
    generation.n_members = owner->info.world_size;
    generation.members = job_list_members(owner);
    FOR_EACH_WORKER (each, owner)
        each->info.may_return =
            each->info.state == HPD__WORKER__STATE__LOST && each->may_return && !each->has_exited;
    generation.route = owner->info.asked_route;
    generation.trusts_network = self->config.trusts_network;
    generation.timeout = owner->info.timeout;
    generation.last_commit = owner->info.last_commit;
    generation.cause = (char *)owner->cause.text;
    generation.shortage = owner->info.shortage;
    generation.mesh = fitted_mesh(owner);
    uint64_t secret = derive_secret(owner);
    FOR_EACH_WORKER (each, owner) {
        generation.secret = worker_is_member(each) ? secret : 0;
        if (receiver ? each == receiver : worker_is_present(each))
            update_send(self->out, each->peer, 0, WIRE_REPLY(GENERATION, generation, &generation));
    }
    free(generation.members);
}

static void cast_roles(core *self, job *owner) {
    if (!job_is_protected(owner)) {
        FOR_EACH_WORKER (each, owner)
            each->info.role = HPD__WORKER__ROLE__ACTIVE;
        return;
    }
    failure shortage;
    Hpd__Worker__Role *roles = crew_choose(owner, &shortage);
    FOR_EACH_WORKER (each, owner)
        each->info.role = roles[each->info.rank];
    free(roles);

    if (*shortage.text && !*owner->info.shortage)
        owner->short_since = self->now;
    if (*shortage.text && !*owner->info.shortage && owner->info.last_commit)
        events_add(self, owner, (occurrence){.kind = HPD__EVENT__KIND__WAITING, .rank = NO_RANK},
                   "the job waits, as it has %s", shortage.text);
    job_set_text(&owner->info.shortage, shortage.text);
    if (!*shortage.text)
        meshes_refit(self, owner);
}

void generation_start(core *self, job *owner, const char *cause) {
    failure_format(&owner->cause, "%s", cause);
    *owner->upheaval.text = '\0';
    owner->generation.epoch = self->config.epoch;
    owner->generation.daemon = self->config.identity;
    owner->generation.counter++;
    owner->ballot = (ballot){0};
    FOR_EACH_WORKER (each, owner)
        worker_clear_business(each);

    cast_roles(self, owner);
    linking_begin(owner);
    groups_reset(owner);
    records_store_all(self, owner);
    generation_send(self, owner, NULL);
}
