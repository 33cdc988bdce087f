/* Sets a trainer up, and checks at both ends of a run that the workers agree. */
#include "train/trainer.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "comm/vote.h"
#include "parallel/registry.h"
#include "parallel/whole.h"
#include "runtime/process.h"
#include "runtime/sized.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_trainer *self = object_pointer;
    if (self->destroy)
        self->destroy(self->work.payload);
    metrics_close(c, &self->metrics);
    timetable_destroy(c, &self->order);
    object_release(c, self->work.tally);
    object_release(c, self->work.gradients);
    object_release(c, self->work.buffers);
    object_release(c, self->work.plan);
    object_release(c, self->checkpoints);
    object_release(c, self->optimizer);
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
    agree(c, "the parallel plan", parallel_describe(self->work.plan));
    if (!all || !buffers ||
        !registry_publish_model(c, prefix.text, self->work.plan, optimizer->model))
        return false;
    agree(c, "the number of parameters",
          phrase_format("%zu, and %zu buffers", all->count, buffers->count));

    agree(c, "the seed", phrase_format("%" PRIu64, c->random.seed));
    agree(c, "the micro-batches in a step", phrase_format("%" PRId64, micro_batches));
    agree(c, "the optimizer", optimizer_describe(optimizer));
    agree(c, "the parameters that train", describe_trained(optimizer));
    agree(c, "the steps done", phrase_format("%" PRId64, optimizer->steps_done));
    agree(c, "the steps between checkpoints", phrase_format("%" PRId64, self->checkpoint_every));
    if (c->job->size > 1)
        agree(c, "the starting weights",
              describe_hash(whole_hash(c, self->work.plan, optimizer->model)));
    c->job->trainers++;
    return ctx_ok(c);
}

static void make_parts(hp_ctx *c, hp_trainer *self) {
    executor *work = &self->work;
    const parameter_list *buffers = module_list(c, self->optimizer->model, ROLE_BUFFER);
    if (!buffers)
        return;
    work->buffers = buffer_sync_create(c, buffers, work->dealt.terms, !executor_speaks(work));
    work->tally =
        tally_create(c, work->dealt.terms, (int64_t)buffers->count, self->optimizer->slot_count);
    work->gradients = gradients_create(c, work->plan, self->optimizer, &work->dealt);
    if (work->gradients && executor_make_timetable(c, work, &self->order))
        gradients_allocate(c, work->gradients);
}

bool trainer_read_micro_batches(hp_ctx *c, int64_t *count) {
    if (*count == 0)
        *count = 1;
    return (*count >= 1 && *count <= TREE_MAX_TERMS) ||
           REJECT(c, "a step can have 1 to %d micro-batches, not %" PRId64, TREE_MAX_TERMS, *count);
}

bool trainer_prepare(hp_ctx *c, const hp_trainer *self) {
    return optimizer_prepare(c, self->optimizer) &&
           parallel_check_current(c, self->work.plan, self->optimizer->model);
}

static void warn_of_idleness(hp_ctx *c, const parallel *plan, int64_t micro_batches) {
    int64_t replicas = mesh_count(plan->mesh, plan->data);
    int64_t stages = mesh_count(plan->mesh, plan->pipe);
    if (micro_batches < replicas * stages)
        ctx_warn(c,
                 "a step has fewer micro-batches (%" PRId64 ") than the job has %s (%" PRId64
                 "), so some will be idle",
                 micro_batches, plan->tensor ? "tensor-parallel groups" : "workers",
                 replicas * stages);
}

static bool take_checkpoints(hp_ctx *c, hp_trainer *self, const hp_trainer_options *options,
                             int64_t micro_batches) {
    self->checkpoints = object_retain(options->checkpoints);
    self->checkpoint_every = options->checkpoint_every;
    SIZED_READ(c, &self->saving, options->saving, "hp_save_options");
    self->saving.size = sizeof self->saving;
    if (self->checkpoint_every < 0 || (self->checkpoint_every > 0 && !self->checkpoints))
        return REJECT(c, "checkpoint_every needs `checkpoints`, and cannot be negative");
    if (hp_checkpoints_step(self->checkpoints) > self->optimizer->steps_done)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "%s is ahead of the optimizer, and would be replaced; call "
                        "hp_checkpoints_load first",
                        hp_checkpoints_describe(c, self->checkpoints));
    if (self->checkpoints)
        hp_checkpoints_require(c, self->checkpoints, "the micro-batches in a step",
                               phrase_format("%" PRId64, micro_batches).text);
    return ctx_ok(c);
}

static void set_up(hp_ctx *c, hp_trainer *self, const hp_trainer_options *options) {
    int64_t micro_batches = options->micro_batches;
    if (!trainer_read_micro_batches(c, &micro_batches) || !job_of(c) ||
        !take_checkpoints(c, self, options, micro_batches))
        return;
    parallel *plan = parallel_of(c, self->optimizer->model);
    self->work.plan = plan;
    if (!plan || !parallel_check_real(c, plan) || !trainer_prepare(c, self) ||
        !agree_on_setup(c, self, micro_batches))
        return;
    self->work.dealt = deal_of(plan, micro_batches);
    if (hp_job_leads(c))
        warn_of_idleness(c, plan, micro_batches);
    if (hp_job_leads(c) && options->metrics && !metrics_open(c, &self->metrics, options->metrics))
        return;
    make_parts(c, self);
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
        self->work.loss = loss;
        self->work.payload = payload;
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

void hp_trainer_request_stop(hp_trainer *trainer) {
    if (trainer)
        trainer->is_asked_to_stop = true;
}

hp_status hp_trainer_record(hp_ctx *c, hp_trainer *trainer, const char *name, double value) {
    if (ctx_require(c, trainer, "the trainer"))
        metrics_record(c, &trainer->metrics, name, value);
    return hp_check(c);
}

hp_status hp_trainer_finish(hp_ctx *c, hp_trainer *trainer, hp_run_report *report) {
    if (!ctx_require(c, trainer, "the trainer") || !metrics_check(c, &trainer->metrics) ||
        !trainer_prepare(c, trainer) ||
        (trainer->checkpoints && hp_checkpoints_wait(c, trainer->checkpoints) != HP_OK))
        return hp_check(c);
    hp_run_report result = {.weights_hash =
                                whole_hash(c, trainer->work.plan, trainer->optimizer->model)};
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
