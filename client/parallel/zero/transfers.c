/* Runs ZeRO's all-gathers and reduce-scatters in the background, straight between the tensors
 * or for a GPU through a staging buffer. */
#include "parallel/zero/transfers.h"

#include "parallel/data/staging_buffer.h"
#include "tensor/copy.h"

/* The calls for one parameter, one for each of its pieces, and the memory that they use. */
typedef struct zero_transfer {
    struct zero_transfer *next;
    storage *source;
    storage *copy; /* an all-gather's result */
    tensor *sum;   /* a reduce-scatter's result: this member's shard of the sum over `subtree` */
    span subtree;
    int64_t bucket_entry;
    /* Only on a GPU. It has the calls' output, and after that their input. */
    staging_buffer staging;
    void *unfilled; /* the device address to which the output has yet to be uploaded, or NULL */
    size_t output_bytes;
    int64_t call_count;
    collective calls[];
} zero_transfer;

void zero_transfers_begin_round(zero_transfers *self, const assignment *assigned, int64_t round,
                                buckets *destination) {
    self->round = assignment_round(assigned, round);
    self->micro_batches = assigned->micro_batches;
    self->buckets = destination;
}

static const device *device_of(const hp_ctx *c, const sharded_parameter *weight) {
    return c->mode.is_dry_run ? &meta_device : tensor_device(weight->param->value);
}

static zero_transfer *add_transfer(hp_ctx *c, zero_transfers *self,
                                   const sharded_parameter *weight) {
    size_t bytes = sizeof(zero_transfer) + (size_t)weight->pieces * sizeof(collective);
    zero_transfer *added = ctx_ok(c) ? memory_array(c, 1, bytes) : NULL;
    if (!added)
        return NULL;
    *(self->first ? &self->last->next : &self->first) = added;
    self->last = added;
    return added;
}

/* The bytes of this member's part of one piece. */
static size_t part_bytes(const zero_shards *shards, const sharded_parameter *weight) {
    return (size_t)(weight->starts[shards->own + 1] - weight->starts[shards->own]) *
           dtype_size(sharded_parameter_dtype(weight));
}

static size_t piece_bytes(const zero_shards *shards, const sharded_parameter *weight) {
    return (size_t)weight->starts[shards->members] * dtype_size(sharded_parameter_dtype(weight));
}

static collective describe_call(const zero_shards *shards, const sharded_parameter *weight,
                                Hpd__Call__Kind kind) {
    return (collective){
        .signature = {.count = weight->starts[shards->members],
                      .counts_hash = signature_hash_parts(weight->starts, shards->members),
                      .kind = (uint16_t)kind,
                      .dtype = (uint16_t)sharded_parameter_dtype(weight)},
        .starts = weight->starts};
}

/* A transfer's input and output, which each have equal parts for its calls. */
typedef struct transfer_buffers {
    const char *input; /* NULL if this member brings none */
    char *output;
    size_t input_bytes; /* of one call */
    size_t output_bytes;
} transfer_buffers;

/* Queues the download of the input, and replaces the device addresses with the staging buffer's. */
static bool stage(hp_ctx *c, zero_transfer *self, gpu *g, transfer_buffers *buffers) {
    size_t input_bytes = buffers->input ? (size_t)self->call_count * buffers->input_bytes : 0;
    self->output_bytes = (size_t)self->call_count * buffers->output_bytes;
    if (!staging_buffer_init(c, &self->staging, g, self->output_bytes + input_bytes))
        return false;
    if (buffers->input) {
        staging_buffer_download(c, &self->staging, self->output_bytes, buffers->input, input_bytes);
        buffers->input = self->staging.data + self->output_bytes;
    }
    staging_buffer_hold_back(c, &self->staging, &self->calls[0]);
    self->unfilled = buffers->output;
    buffers->output = self->staging.data;
    return ctx_ok(c);
}

/* Starts a call like `model` for each of the parameter's pieces. */
static void start_calls(hp_ctx *c, const zero_shards *shards, const sharded_parameter *weight,
                        zero_transfer *self, const collective *model, transfer_buffers buffers) {
    self->call_count = weight->pieces;
    for (int64_t i = 0; i < self->call_count; i++)
        self->calls[i] = *model;
    gpu *g = tensor_device(weight->param->value)->gpu;
    if (g && !stage(c, self, g, &buffers))
        return;
    for (size_t i = 0; i < (size_t)self->call_count; i++) {
        collective *call = &self->calls[i];
        call->input = buffers.input ? buffers.input + i * buffers.input_bytes : NULL;
        call->output = buffers.output + i * buffers.output_bytes;
        group_start(c, shards->group, call, plan_parameter_path(weight->param));
    }
}

/* Once the calls have ended: queues the upload of their output, unless that has been done. */
static void deliver(hp_ctx *c, zero_transfer *self) {
    if (self->unfilled)
        staging_buffer_upload(c, &self->staging, 0, self->unfilled, self->output_bytes);
    self->unfilled = NULL;
}

/* Storage for an unsharded copy. Recomputation and saved tensors must take it for the parameter
 * itself, so it has the shard's serial and version. Under ZeRO 3 a node that saves the copy keeps
 * only the hook, which all-gathers it again for backward. */
static storage *create_copy(hp_ctx *c, const zero_shards *shards, const sharded_parameter *weight) {
    const storage *owned = weight->param->value->storage;
    storage *copy =
        storage_create(c, sharded_parameter_unsharded_bytes(weight), device_of(c, weight));
    if (!copy)
        return NULL;
    copy->serial = owned->serial;
    copy->version = owned->version;
    copy->is_parameter = true;
    copy->compact = owned->compact;
    if (copy->compact.is_set)
        copy->compact.rows = plan_parameter_unsharded_shape(weight->param).sizes[0];
    if (!parallel_keeps_unsharded(shards->plan))
        copy->unshard_hook = object_retain(weight->param);
    return copy;
}

void zero_transfers_all_gather(hp_ctx *c, zero_transfers *self, sharded_parameter *weight,
                               bool keeps_copy) {
    const zero_shards *shards = self->shards;
    tensor *value = weight->param->value;
    if (keeps_copy)
        sharded_parameter_drop_copy(c, weight);
    zero_transfer *added = add_transfer(c, self, weight);
    if (!added)
        return;
    added->copy =
        weight->lies_in_copy ? object_retain(value->storage) : create_copy(c, shards, weight);
    if (!added->copy)
        return;
    added->source = object_retain(value->storage);
    size_t part = part_bytes(shards, weight);
    size_t whole = piece_bytes(shards, weight);
    c->tensor->bytes_received += (double)weight->pieces * (double)(whole - part);
    bool has_data = added->copy->device != &meta_device;
    if (has_data) {
        collective model = describe_call(shards, weight, HPD__CALL__KIND__ALL_GATHER);
        start_calls(c, shards, weight, added, &model,
                    (transfer_buffers){.input = tensor_data(value),
                                       .output = added->copy->data,
                                       .input_bytes = part,
                                       .output_bytes = whole});
    }
    if (!keeps_copy)
        return;
    weight->copy = object_retain(added->copy);
    weight->serial = value->storage->serial;
    weight->version = value->storage->version;
    weight->all_gather = has_data ? added : NULL;
}

void zero_transfers_await(hp_ctx *c, const zero_transfers *self, zero_transfer *all_gather) {
    if (group_wait(c, self->shards->group, &all_gather->calls[all_gather->call_count - 1]))
        deliver(c, all_gather);
}

/* This member's term of a reduce-scatter, as a new reference. An absent gradient is -0, which
 * changes no sum. A scalar is repeated, so that every member gets its sum. */
static tensor *make_term(hp_ctx *c, const zero_shards *shards, const sharded_parameter *weight) {
    if (weight->grad && !weight->is_replicated)
        return object_retain(weight->grad);
    shape flat = {.rank = 1, .sizes = {weight->pieces * weight->starts[shards->members]}};
    tensor *term = tensor_create_on(c, weight->param->value->dtype, &flat, device_of(c, weight));
    if (term && weight->grad) {
        tensor local = tensor_local(weight->grad);
        tensor_copy(c, term, &local);
    } else if (term) {
        tensor_fill(c, term, -0.0);
    }
    return term;
}

/* The tensor for this member's shard of a subtree's sum: in the bucket itself, where it can be. */
static tensor *make_sum(hp_ctx *c, const zero_transfers *self, const sharded_parameter *weight,
                        span subtree) {
    tensor *in_bucket =
        self->buckets ? buckets_view_for(self->buckets, weight->bucket_entry, subtree) : NULL;
    if (in_bucket)
        return object_retain(in_bucket);
    tensor own = tensor_local(weight->param->value);
    return tensor_create_on(c, own.dtype, &own.shape, device_of(c, weight));
}

/* Only the members whose micro-batches lie in the subtree bring a term, but all get a shard. */
static void reduce_scatter_subtree(hp_ctx *c, zero_transfers *self, const sharded_parameter *weight,
                                   span subtree) {
    const zero_shards *shards = self->shards;
    zero_transfer *added = add_transfer(c, self, weight);
    if (!added)
        return;
    int64_t first_member = subtree.first - self->round.first;
    bool brings_term = shards->own >= first_member && shards->own < first_member + subtree.count;
    tensor *term = brings_term ? make_term(c, shards, weight) : NULL;
    added->source = term ? object_retain(term->storage) : NULL;
    added->sum = make_sum(c, self, weight, subtree);
    added->subtree = subtree;
    added->bucket_entry = weight->bucket_entry;
    c->tensor->bytes_received +=
        (double)(subtree.count - brings_term) * (double)tensor_local_bytes(weight->param->value);
    if (ctx_ok(c) && !c->mode.is_dry_run) {
        collective model = describe_call(shards, weight, HPD__CALL__KIND__REDUCE_SCATTER);
        model.signature.terms = (int32_t)subtree.count;
        model.signature.root = (int32_t)first_member;
        start_calls(c, shards, weight, added, &model,
                    (transfer_buffers){.input = tensor_data_or_null(term),
                                       .output = tensor_data(added->sum),
                                       .input_bytes = piece_bytes(shards, weight),
                                       .output_bytes = part_bytes(shards, weight)});
    }
    object_release(c, term);
}

/* A round's terms may be added only where they make up a subtree of the step's summation tree, so a
 * round may take several calls. */
void zero_transfers_reduce_scatter(hp_ctx *c, zero_transfers *self, const sharded_parameter *weight,
                                   bool has_any_gradient) {
    span subtrees[TREE_MAX_SUBTREES];
    int count = tree_split(self->round, self->micro_batches, subtrees);
    for (int i = 0; i < count; i++) {
        if (has_any_gradient)
            reduce_scatter_subtree(c, self, weight, subtrees[i]);
        else if (self->buckets)
            buckets_add(c, self->buckets, weight->bucket_entry, subtrees[i], NULL);
    }
}

void zero_transfers_retire(hp_ctx *c, zero_transfers *self) {
    for (int64_t i = 0; i < self->shards->count; i++)
        self->shards->items[i].all_gather = NULL;
    while (self->first) {
        zero_transfer *done = self->first;
        self->first = done->next;
        if (done->sum || (done->copy && done->copy->base.references > 1)) /* else nobody wants it */
            deliver(c, done);
        staging_buffer_destroy(&done->staging);
        if (done->sum && self->buckets && ctx_ok(c))
            buckets_add(c, self->buckets, done->bucket_entry, done->subtree, done->sum);
        object_release(c, done->source);
        object_release(c, done->copy);
        object_release(c, done->sum);
        memory_free(c, done);
    }
}
