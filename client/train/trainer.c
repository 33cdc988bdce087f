/* Sets a trainer up, and checks at both ends of a run that the workers agree. */
#include "train/trainer.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "comm/vote.h"
#include "parallel/registry.h"
#include "runtime/process.h"
#include "runtime/sized.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_trainer *self = object_pointer;
    if (self->destroy)
        self->destroy(self->payload);
    metrics_close(c, &self->metrics);
    memory_free(c, self->weights);
    memory_free(c, self->grads);
    object_release(c, self->buckets);
    object_release(c, self->buffers);
    object_release(c, self->optimizer);
}

static uint64_t hash_weights(hp_ctx *c, hp_module *model) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) {
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for a hash");
        return 0;
    }
    XXH3_64bits_reset(state);
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        const parameter_list *all = module_list(c, model, kind);
        for (size_t i = 0; all && i < all->count; i++)
            XXH3_64bits_update(state, tensor_data(all->items[i].value),
                               tensor_local_bytes(all->items[i].value));
    }
    uint64_t hash = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return hash;
}

static phrase describe_hash(uint64_t hash) {
    return phrase_format("hash %016" PRIx64, hash);
}

/* A job's later trainers have settings of their own. */
static void agree(hp_ctx *c, const char *name, phrase value) {
    int64_t earlier = c->job->trainers;
    hp_job_agree(
        c, earlier == 0 ? name : phrase_format("%s of trainer %" PRId64, name, earlier + 1).text,
        value.text);
}

static phrase describe_trained(const hp_optimizer *optimizer) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        const char *path = optimizer->slots[i].parameter.site->path;
        const double group[] = {optimizer->slots[i].learning_rate,
                                optimizer->slots[i].weight_decay};
        hash = XXH3_64bits_withSeed(group, sizeof group,
                                    XXH3_64bits_withSeed(path, strlen(path), hash));
    }
    return phrase_format("%" PRId64 " whose names and groups have %s", optimizer->slot_count,
                         describe_hash(hash).text);
}

/* From the particular to the general, so that the first difference found is the telling one. */
static bool agree_on_setup(hp_ctx *c, const hp_trainer *self, int64_t micro_batches) {
    const hp_optimizer *optimizer = self->optimizer;
    const parameter_list *all = module_list(c, optimizer->model, ROLE_PARAMETER);
    const parameter_list *buffers = module_list(c, optimizer->model, ROLE_BUFFER);
    phrase prefix =
        c->job->trainers > 0 ? phrase_format("%" PRId64 ":", c->job->trainers + 1) : (phrase){""};
    if (!all || !buffers || !registry_publish_replicated(c, prefix.text, all) ||
        !registry_publish_replicated(c, prefix.text, buffers))
        return false;
    agree(c, "the number of parameters",
          phrase_format("%zu, and %zu buffers", all->count, buffers->count));

    agree(c, "the seed", phrase_format("%" PRIu64, c->random.seed));
    agree(c, "the micro-batches in a step", phrase_format("%" PRId64, micro_batches));
    agree(c, "the optimizer", optimizer_describe(optimizer));
    agree(c, "the parameters that train", describe_trained(optimizer));
    agree(c, "the steps done", phrase_format("%" PRId64, optimizer->steps_done));
    if (c->job->size > 1)
        agree(c, "the starting weights", describe_hash(hash_weights(c, optimizer->model)));
    c->job->trainers++;
    return ctx_ok(c);
}

static void make_buckets(hp_ctx *c, hp_trainer *self, int64_t micro_batches) {
    int64_t count = self->optimizer->slot_count;
    self->weights = memory_array(c, (size_t)count, sizeof(tensor *));
    self->grads = memory_array(c, (size_t)count, sizeof(tensor *));
    const parameter_list *buffers = module_list(c, self->optimizer->model, ROLE_BUFFER);
    self->buffers = buffers ? buffer_sync_create(c, buffers, micro_batches) : NULL;
    bucket_entry *entries = memory_array(c, (size_t)count + 1, sizeof *entries);
    if (ctx_ok(c)) {
        for (int64_t i = 0; i < count; i++) {
            const parameter *trained = &self->optimizer->slots[i].parameter;
            self->weights[i] = trained->value;
            entries[i] =
                (bucket_entry){trained->site->path, {trained->value->dtype, trained->value->shape}};
        }
        entries[count] = (bucket_entry){
            "the loss", {HP_FLOAT64, {1, {TALLY_BUFFERS + buffer_sync_count(self->buffers)}}}};
        self->buckets = buckets_create(c, entries, count + 1, micro_batches, self->share);
    }
    memory_free(c, entries);
}

bool trainer_read_micro_batches(hp_ctx *c, int64_t *count) {
    if (*count == 0)
        *count = 1;
    return (*count >= 1 && *count <= TREE_MAX_TERMS) ||
           REJECT(c, "a step can have 1 to %d micro-batches, not %" PRId64, TREE_MAX_TERMS, *count);
}

bool trainer_check_plain(hp_ctx *c, hp_module *model) {
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        const parameter_list *all = module_list(c, model, kind);
        for (size_t i = 0; all && i < all->count; i++)
            if (all->items[i].value->layout)
                return REJECT(c,
                              "%s is a DTensor, and a trainer takes only plain parameters; train "
                              "it with hp_backward and hp_optimizer_step",
                              all->items[i].site->path);
    }
    return ctx_ok(c);
}

static void set_up(hp_ctx *c, hp_trainer *self, const hp_trainer_options *options) {
    int64_t micro_batches = options->micro_batches;
    const job *joined = trainer_read_micro_batches(c, &micro_batches) ? job_of(c) : NULL;
    if (!joined || !trainer_check_plain(c, self->optimizer->model) ||
        !optimizer_prepare(c, self->optimizer) || !agree_on_setup(c, self, micro_batches))
        return;
    self->share = tree_deal(micro_batches, joined->size, joined->rank);
    if (hp_job_leads(c) && micro_batches < joined->size)
        ctx_warn(c,
                 "a step has fewer micro-batches (%" PRId64 ") than the job has workers (%" PRId64
                 "), so some will be idle",
                 micro_batches, joined->size);
    if (hp_job_leads(c) && options->metrics && !metrics_open(c, &self->metrics, options->metrics))
        return;
    make_buckets(c, self, micro_batches);
}

hp_status hp_trainer_create(hp_ctx *c, hp_optimizer *optimizer, hp_summed_loss loss, void *payload,
                            const hp_trainer_options *given, hp_trainer **out) {
    hp_trainer_options options;
    hp_trainer *self = NULL;
    if (!loss)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the loss function is NULL");
    if (SIZED_READ(c, &options, given, "hp_trainer_options") &&
        ctx_require(c, optimizer, "the optimizer") &&
        ctx_require(c, out, "the place for the trainer"))
        self = object_create(c, sizeof *self, finalize);
    if (self) {
        self->optimizer = object_retain(optimizer);
        self->loss = loss;
        self->payload = payload;
        self->destroy = options.destroy;
        set_up(c, self, &options);
    } else if (options.destroy) {
        options.destroy(payload);
    }
    if (out)
        *out = object_own(c, self);
    return hp_check(c);
}

void hp_trainer_destroy(hp_ctx *c, hp_trainer *trainer) {
    object_disown(c, trainer);
}

int64_t hp_trainer_steps_done(const hp_trainer *trainer) {
    return trainer ? trainer->optimizer->steps_done : 0;
}

hp_status hp_trainer_finish(hp_ctx *c, hp_trainer *trainer, hp_run_report *report) {
    if (!ctx_require(c, trainer, "the trainer") || !metrics_check(c, &trainer->metrics) ||
        !optimizer_prepare(c, trainer->optimizer))
        return hp_check(c);
    hp_run_report result = {.weights_hash = hash_weights(c, trainer->optimizer->model)};
    phrase checksum = describe_hash(result.weights_hash);
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.kind = HPD__VOTE__KIND__AUDIT;
    vote.checksum = checksum.text;
    vote.peak_rss = (uint64_t)process_peak_rss();
    if (!vote_for(c, &vote))
        return c->status;
    result.peak_rss_bytes = (int64_t)vote.peak_rss;
    metrics_write_done(&trainer->metrics, trainer->optimizer->steps_done, &result);
    metrics_check(c, &trainer->metrics);
    SIZED_WRITE(c, report, &result, "hp_run_report");
    return c->status;
}
