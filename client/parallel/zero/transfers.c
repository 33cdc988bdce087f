/* Gathers and reduce-scatters that run in the background, straight between the tensors. */

#include "parallel/zero/shards.h"

/* It keeps the memory of its calls, one for each piece, until it is retired. */
typedef struct transfer {
    struct transfer *next;
    storage *source;
    storage *copy; /* of a gather */
    tensor *sum;   /* of a reduce-scatter: this member's part of `subtree` */
    span subtree;
    int64_t entry;
    collective calls[];
} transfer;

static const device *device_of(const hp_ctx *c, const shard *weight) {
    return c->mode.is_dry_run ? &meta_device : tensor_device(weight->held->value);
}

static transfer *add_transfer(hp_ctx *c, shards *owner, const shard *weight) {
    transfer *added =
        ctx_ok(c) ? memory_array(c, 1, sizeof *added + (size_t)weight->pieces * sizeof(collective))
                  : NULL;
    if (!added)
        return NULL;
    *(owner->first ? &owner->last->next : &owner->first) = added;
    owner->last = added;
    return added;
}

static size_t part_bytes(const shards *owner, const shard *weight) {
    return (size_t)(weight->starts[owner->own + 1] - weight->starts[owner->own]) *
           dtype_size(weight->held->value->dtype);
}

static size_t piece_bytes(const shards *owner, const shard *weight) {
    return (size_t)weight->starts[owner->members] * dtype_size(weight->held->value->dtype);
}

static collective describe_call(const shards *owner, const shard *weight, Hpd__Call__Kind kind) {
    return (collective){
        .signature = {.count = weight->starts[owner->members],
                      .counts_hash = signature_hash_parts(weight->starts, owner->members),
                      .kind = (uint16_t)kind,
                      .dtype = (uint16_t)weight->held->value->dtype},
        .starts = weight->starts};
}

/* To a replay and to saved tensors it has to be the parameter, as it is now. */
static storage *create_copy(hp_ctx *c, const shards *owner, const shard *weight) {
    const storage *owned = weight->held->value->storage;
    storage *copy = storage_create(c, shard_whole_bytes(weight), device_of(c, weight));
    if (!copy)
        return NULL;
    copy->serial = owned->serial;
    copy->version = owned->version;
    copy->is_parameter = true;
    if (!shards_stay_gathered(owner->plan))
        copy->unshard_hook = object_retain(weight->held);
    return copy;
}

void transfer_gather(hp_ctx *c, shards *owner, shard *weight, bool keeps_copy) {
    tensor *value = weight->held->value;
    if (keeps_copy)
        shard_drop_copy(c, weight);
    transfer *self = add_transfer(c, owner, weight);
    if (self)
        self->copy =
            weight->lies_in_copy ? object_retain(value->storage) : create_copy(c, owner, weight);
    if (!self || !self->copy)
        return;
    self->source = object_retain(value->storage);
    size_t part = part_bytes(owner, weight);
    size_t whole = piece_bytes(owner, weight);
    c->tensor->bytes_received += (double)weight->pieces * (double)(whole - part);
    collective *call = NULL;
    for (size_t i = 0; self->copy->device != &meta_device && i < (size_t)weight->pieces; i++) {
        call = &self->calls[i];
        *call = describe_call(owner, weight, HPD__CALL__KIND__ALL_GATHER);
        call->input = (const char *)tensor_host_data(c, value) + i * part;
        call->output = storage_host_data(c, self->copy, (int64_t)(i * whole));
        group_start(c, owner->group, call, plan_parameter_path(weight->held));
    }
    if (!keeps_copy)
        return;
    weight->copy = object_retain(self->copy);
    weight->serial = value->storage->serial;
    weight->version = value->storage->version;
    weight->arrival = call;
}

/* What this member adds: a new reference. A scalar is repeated, so that every member gets its sum.
 */
static tensor *make_term(hp_ctx *c, const shards *owner, const shard *weight) {
    if (weight->grad && !weight->is_scalar)
        return object_retain(weight->grad);
    shape flat = {.rank = 1, .sizes = {weight->pieces * weight->starts[owner->members]}};
    tensor *term = tensor_create_on(c, weight->held->value->dtype, &flat, device_of(c, weight));
    if (term && weight->grad) {
        tensor local = tensor_local(weight->grad);
        tensor_copy(c, term, &local);
    } else if (term) {
        tensor_fill(c, term, -0.0);
    }
    return term;
}

static void scatter_subtree(hp_ctx *c, shards *owner, const shard *weight, span subtree) {
    transfer *self = add_transfer(c, owner, weight);
    if (!self)
        return;
    int64_t first_member = subtree.first - owner->round.first;
    bool brings_term = owner->own >= first_member && owner->own < first_member + subtree.count;
    tensor own = tensor_local(weight->held->value);
    tensor *term = brings_term ? make_term(c, owner, weight) : NULL;
    self->source = term ? object_retain(term->storage) : NULL;
    tensor *place = owner->sums ? buckets_place_for(owner->sums, weight->entry, subtree) : NULL;
    self->sum = place ? object_retain(place)
                      : tensor_create_on(c, own.dtype, &own.shape, device_of(c, weight));
    self->subtree = subtree;
    self->entry = weight->entry;
    c->tensor->bytes_received += (double)(subtree.count - brings_term) * (double)tensor_bytes(&own);
    for (size_t i = 0; ctx_ok(c) && !c->mode.is_dry_run && i < (size_t)weight->pieces; i++) {
        collective *call = &self->calls[i];
        *call = describe_call(owner, weight, HPD__CALL__KIND__REDUCE_SCATTER);
        call->signature.terms = (int32_t)subtree.count;
        call->signature.root = (int32_t)first_member;
        call->input =
            term ? (const char *)tensor_host_data(c, term) + i * piece_bytes(owner, weight) : NULL;
        call->output = (char *)tensor_host_data(c, self->sum) + i * part_bytes(owner, weight);
        group_start(c, owner->group, call, plan_parameter_path(weight->held));
    }
    object_release(c, term);
}

/* A round's terms can be added only where they make up a subtree, so it may take several calls. */
void transfer_scatter(hp_ctx *c, shards *owner, const shard *weight, bool has_any_gradient) {
    span subtrees[TREE_MAX_SUBTREES];
    int count = tree_split(owner->round, owner->terms, subtrees);
    for (int i = 0; i < count; i++) {
        if (has_any_gradient)
            scatter_subtree(c, owner, weight, subtrees[i]);
        else if (owner->sums)
            buckets_add(c, owner->sums, weight->entry, subtrees[i], NULL);
    }
}

void transfer_retire_all(hp_ctx *c, shards *owner) {
    for (int64_t i = 0; i < owner->count; i++)
        owner->items[i].arrival = NULL;
    while (owner->first) {
        transfer *done = owner->first;
        owner->first = done->next;
        if (done->sum && owner->sums && ctx_ok(c))
            buckets_add(c, owner->sums, done->entry, done->subtree, done->sum);
        object_release(c, done->source);
        object_release(c, done->copy);
        object_release(c, done->sum);
        memory_free(c, done);
    }
}
