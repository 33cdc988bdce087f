/* Detects silent data corruption: hashes this worker's state, for hpd to compare across replicas.
 */
#include "train/audit.h"

#include "checkpoint/state_list.h"
#include "comm/job/vote.h"
#include "tensor/hash.h"

static uint64_t hash_own_state(hp_ctx *c, hp_optimizer *optimizer) {
    uint64_t hash = 0;
    state_list state = {0};
    state_list_add_all(c, &state, optimizer);
    for (size_t i = 0; i < state.count && ctx_ok(c); i++) {
        const tensor *own = state.items[i].own;
        if (own)
            hash = tensor_hash(c, own, hash);
    }
    memory_free(c, state.items);
    return hash;
}

static bool vote_on_state(hp_ctx *c, const hp_trainer *self, Hpd__Vote__Kind kind) {
    bool has_replicas = self->job->size > trainer_own_part(self).count;
    if (!has_replicas && kind == HPD__VOTE__KIND__AUDIT)
        return ctx_ok(c);
    phrase checksum = recovery_describe_hash(has_replicas ? hash_own_state(c, self->optimizer) : 0);
    Hpd__Vote vote = recovery_make_vote(&self->recovery, kind);
    vote.checksum = checksum.text;
    return vote_to_commit(c, &vote, NULL) && job_check(c);
}

bool audit_replicas(hp_ctx *c, const hp_trainer *self) {
    return vote_on_state(c, self, HPD__VOTE__KIND__AUDIT);
}

bool audit_at_boundary(hp_ctx *c, const hp_trainer *self) {
    return vote_on_state(c, self, HPD__VOTE__KIND__BOUNDARY);
}
