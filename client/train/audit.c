/* Finds a replica that has gone wrong in silence, as by a flipped bit. */
#include <xxhash.h>

#include "comm/vote.h"
#include "io/state_list.h"
#include "parallel/refit.h"
#include "train/trainer.h"

static uint64_t hash_own_state(hp_ctx *c, hp_optimizer *optimizer) {
    uint64_t hash = 0;
    state_list state = {0};
    state_list_add_all(c, &state, optimizer);
    for (size_t i = 0; i < state.count && ctx_ok(c); i++) {
        const tensor *own = state.items[i].own;
        if (own)
            hash = XXH3_64bits_withSeed(tensor_data(own), tensor_local_bytes(own), hash);
    }
    memory_free(c, state.items);
    return hash;
}

static bool vote_on_state(hp_ctx *c, const hp_trainer *self, Hpd__Vote__Kind kind) {
    mesh_spot own = mesh_own_spot(self->work.plan->mesh);
    replica_part part = refit_part_at(self->work.plan, &own);
    bool has_replicas = self->job->size > part.count;
    if (!has_replicas && kind == HPD__VOTE__KIND__AUDIT)
        return ctx_ok(c);
    phrase checksum = describe_hash(has_replicas ? hash_own_state(c, self->optimizer) : 0);
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.kind = kind;
    vote.steps_done = (uint64_t)self->optimizer->steps_done;
    vote.checksum = checksum.text;
    vote.part = (uint32_t)part.number;
    return vote_for(c, &vote, NULL) && job_check(c);
}

bool audit_replicas(hp_ctx *c, const hp_trainer *self) {
    return vote_on_state(c, self, HPD__VOTE__KIND__AUDIT);
}

bool audit_at_boundary(hp_ctx *c, const hp_trainer *self) {
    return vote_on_state(c, self, HPD__VOTE__KIND__BOUNDARY);
}
