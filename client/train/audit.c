/* Detects silent data corruption: hashes this worker's state, for hpd to compare across replicas.
 */
#include "train/audit.h"

#include "checkpoint/state_list.h"
#include "comm/job/vote.h"
#include "tensor/compact.h"
#include "tensor/hash.h"
#include "tensor/transfer.h"

static uint64_t hash_storage(hp_ctx *c, const tensor *value, uint64_t seed) {
    size_t bytes = value->storage->bytes;
    if (!tensor_is_on_gpu(value))
        return XXH3_64bits_withSeed(tensor_data(value), bytes, seed);
    void *copy = memory_allocate(c, bytes);
    if (copy && tensor_download(c, value, 0, copy, bytes))
        seed = XXH3_64bits_withSeed(copy, bytes, seed);
    memory_free(c, copy);
    return seed;
}

/* They are no part of the state, but each host or GPU has a copy that can go bad. */
static uint64_t hash_compact_weights(hp_ctx *c, hp_module *model) {
    uint64_t hash = 0;
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    for (size_t i = 0; all && i < all->count; i++) {
        const tensor *value = all->items[i].value;
        if (tensor_is_compact(value) && !tensor_is_meta(value))
            hash = hash_storage(c, value, hash);
    }
    return hash;
}

static uint64_t hash_own_state(hp_ctx *c, hp_optimizer *optimizer) {
    uint64_t hash = hash_compact_weights(c, optimizer->model);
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
