/* Applies the parallel plan to the model, makes the optimizer, and defines the loss. */
#include "hptrain/setup/plan.h"

#include "common/program/log.h"
#include "hptrain/setup/batches.h"
#include "hptrain/setup/data.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/unfinished.h"

/* Migration: the loss of a run that began with padded micro-batches, from all their logits. */
static hp_tensor padded_loss(hp_ctx *c, const hptrain_run *self, const hp_batch *batch) {
    hp_tensor logits = hp_cast(c, hp_call(c, self->model, NULL, batch->inputs), HP_FLOAT32);
    return hp_cross_entropy(c, logits, batch->targets,
                            &(hp_loss_options){sizeof(hp_loss_options), .reduction = HP_LOSS_SUM});
}

/* The loss of one of the `parts` of `count` samples. */
static hp_tensor loss_of_part(hp_ctx *c, const hptrain_run *self, hp_dataset *data, int64_t first,
                              int64_t count, int64_t part, int64_t parts, int64_t *targets) {
    hp_batch batch = {.size = sizeof batch};
    if (self->is_padded) {
        int64_t rows = count / parts;
        hp_dataset_read(c, data, first + part * rows, rows, &batch.inputs, &batch.targets, targets);
        return padded_loss(c, self, &batch);
    }
    hp_dataset_read_packed(c, data, first, count, part, parts, &batch);
    *targets = batch.target_count;
    return hp_model_loss(c, self->model, &batch);
}

hp_tensor plan_summed_loss(hp_ctx *c, const hptrain_run *self, hp_dataset *data, int64_t first,
                           int64_t count, int64_t *targets) {
    return loss_of_part(c, self, data, first, count, 0, 1, targets);
}

/* The loss of a micro-batch for which a short batch has no sample left. A divided model still runs,
 * on one token without a target, as the stages of a pipeline wait for each other. */
static hp_tensor empty_loss(hp_ctx *c, const hptrain_run *self, int64_t *targets) {
    *targets = 0;
    if (!self->settings.is_model_divided)
        return hp_full(c, 0, HP_FLOAT32, NULL, 0);
    hp_batch batch = {.size = sizeof batch};
    batch.inputs = hp_full(c, 0, HP_INT64, HP_INTS(1, 1));
    batch.targets = hp_full(c, HP_IGNORED_TARGET, HP_INT64, HP_INTS(1, 1));
    batch.positions = hp_full(c, 0, HP_INT64, HP_INTS(1));
    return hp_model_loss(c, self->model, &batch);
}

hp_tensor plan_step_loss(hp_ctx *c, void *run, int64_t step, int64_t index, int64_t *targets) {
    const hptrain_run *self = run;
    sample_range batch = batches_at(self, step);
    /* A short batch has fewer parts than the step has micro-batches. They are spread evenly over
     * those, and so over the workers. */
    int64_t parts = divide_up(batch.count, self->settings.micro_batch);
    int64_t places = self->plan.micro_batches;
    if (index * parts % places >= parts)
        return empty_loss(c, self, targets);
    return loss_of_part(c, self, self->data, batch.first, batch.count, index * parts / places,
                        parts, targets);
}

int64_t plan_step_tokens(hp_ctx *c, void *run, int64_t step) {
    const hptrain_run *self = run;
    sample_range batch = batches_at(self, step);
    return hp_dataset_count_inputs(c, self->data, batch.first, batch.count);
}

/* The loss of the largest micro-batch that there can be, without data, for the dry runs that plan
 * memory and stages. */
static hp_tensor example_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                              int64_t *targets) {
    (void)step;
    (void)index;
    const hptrain_run *self = payload;
    int64_t tokens = self->settings.micro_batch * data_planned_length(self);
    int64_t rows = self->is_padded ? self->settings.micro_batch : 1;
    hp_batch batch = {.size = sizeof batch,
                      .inputs = hp_tensor_empty(c, "meta", HP_INT64, HP_INTS(rows, tokens / rows))};
    batch.targets = hp_clone(c, batch.inputs);
    *targets = tokens;
    if (self->is_padded)
        return padded_loss(c, self, &batch);
    batch.positions = hp_tensor_empty(c, "meta", HP_INT64, HP_INTS(tokens));
    return hp_model_loss(c, self->model, &batch);
}

static hp_status parallelize(hp_ctx *c, hptrain_run *self, hp_mesh *mesh) {
    const hptrain_settings *s = &self->settings;
    hp_parallel_plan plan = {sizeof plan,
                             .mesh = mesh,
                             .zero = s->zero,
                             .blocks = self->info.blocks,
                             .schedule = s->pipeline,
                             .stages_per_worker = s->stages_per_worker,
                             .example = example_loss,
                             .payload = self};
    if (hp_check(c) == HP_OK)
        self->is_misused = hp_parallel_apply(c, self->model, &plan) == HP_ERROR_ARGUMENT;
    return hp_check(c);
}

hp_status plan_training(hp_ctx *c, hptrain_run *self, hp_mesh *mesh) {
    const hptrain_settings *s = &self->settings;
    parallelize(c, self, mesh);
    hp_schedule schedule = {
        sizeof schedule, .kind = s->is_cosine ? HP_SCHEDULE_COSINE : HP_SCHEDULE_CONSTANT,
        .warmup = s->warmup, .steps = self->horizon > 0 ? self->horizon : s->steps};
    hp_optimizer_options adamw = {sizeof adamw,
                                  .schedule = s->is_dry_run ? NULL : &schedule,
                                  .clip = s->clip,
                                  .weight_decay = s->weight_decay,
                                  .betas = s->betas,
                                  .keeps_history = true,
                                  .keeps_best = s->keeps_best};
    hp_optimizer *optimizer;
    hp_adamw_create(c, self->model, s->learning_rate, &adamw, &optimizer);
    /* As in the Trainer of `transformers`, norms and biases do not decay. */
    hp_optimizer_group_options spared = {
        .size = sizeof spared, .weight_decay = &(double){0}, .only_vectors = true};
    if (!self->decays_everything)
        hp_optimizer_set_group(c, optimizer, "*", &spared);
    self->plan = (hp_training_plan){
        sizeof self->plan,
        .optimizer = optimizer,
        .loss = example_loss,
        .payload = self,
        .micro_batches = s->global_batch / s->micro_batch,
        .assumes_gpu = self->plans_for_gpu,
        .checkpoints = s->saves && s->checkpoint_every > 0 ? &self->checkpoint_options : NULL};
    return hp_check(c);
}

hp_status plan_inference(hp_ctx *c, hptrain_run *self) {
    if (!self->info.has_weights && !self->settings.from_scratch && hp_job_leads(c) &&
        hp_check(c) == HP_OK)
        log_line(LOG_LEVEL_WARNING, "%s has no weights, so they are random", self->settings.model);
    parallelize(c, self, hp_job_mesh(c, NULL, self->axes.text));
    hp_module_to_empty(c, self->model, NULL, true);
    return self->checkpoints ? unfinished_load(c, self) : model_load_weights(c, self, self->model);
}
