/* Builds what hptrain trains. */
#include "hptrain/run.h"

#include <inttypes.h>

#include "common/text.h"

enum { LONGEST_DEFAULT_LENGTH = 256 };

static hp_tensor loss_of(hp_ctx *c, const run *self, hp_tensor tokens, hp_tensor following,
                         int64_t *targets) {
    *targets = hp_tensor_count(c, following);
    hp_tensor logits = hp_cast(c, hp_call(c, self->model, NULL, tokens), HP_FLOAT32);
    return hp_cross_entropy(c, logits, following,
                            &(hp_loss_options){sizeof(hp_loss_options), HP_REDUCE_SUM});
}

hp_tensor run_summed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index, int64_t *targets) {
    const run *self = payload;
    const settings *s = &self->settings;
    hp_tensor tokens;
    hp_tensor following;
    hp_dataset_read(c, self->data, step * s->global_batch + index * s->micro_batch, s->micro_batch,
                    &tokens, &following);
    return loss_of(c, self, tokens, following, targets);
}

/* The same without data, for planning. */
static hp_tensor rehearsed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                                int64_t *targets) {
    (void)step;
    (void)index;
    const run *self = payload;
    const settings *s = &self->settings;
    hp_tensor tokens = hp_tensor_empty(c, "meta", HP_INT64, HP_INTS(s->micro_batch, s->length));
    return loss_of(c, self, tokens, hp_clone(c, tokens), targets);
}

hp_status run_load_model(hp_ctx *c, run *self) {
    settings *s = &self->settings;
    hp_init_on_device_begin(c, "meta", true);
    hp_model_create(c, s->model, &self->info, &self->model);
    hp_init_on_device_end(c);
    if (hp_check(c) != HP_OK)
        return hp_check(c);
    if (s->length == 0)
        s->length = min_i64(self->info.max_length, LONGEST_DEFAULT_LENGTH);
    self->is_misused = s->length > self->info.max_length;
    if (self->is_misused)
        return hp_fail(c, HP_ERROR_ARGUMENT,
                       phrase_format("--seq-len is %" PRId64 ", but the model has only %" PRId64
                                     " positions",
                                     s->length, self->info.max_length)
                           .text);
    if (self->info.vocabulary < BYTE_TOKENS)
        return hp_fail(c, HP_ERROR_FILE,
                       phrase_format("the model's vocab_size is %" PRId64
                                     ", but bytes as tokens need %d",
                                     self->info.vocabulary, BYTE_TOKENS)
                           .text);
    return hp_module_set_precision(c, self->model, s->is_bfloat16 ? HP_BFLOAT16 : HP_FLOAT32);
}

hp_status run_make_plan(hp_ctx *c, run *self, hp_mesh *mesh) {
    const settings *s = &self->settings;
    hp_parallel_plan spread = {sizeof spread,     mesh,        s->zero,
                               self->info.blocks, s->pipeline, s->stages_per_worker,
                               rehearsed_loss,    self};
    if (hp_check(c) == HP_OK)
        self->is_misused = hp_parallel_apply(c, self->model, &spread) == HP_ERROR_ARGUMENT;
    hp_schedule schedule = {sizeof schedule,
                            s->is_cosine ? HP_SCHEDULE_COSINE : HP_SCHEDULE_CONSTANT, s->warmup,
                            s->steps};
    hp_optimizer_options adamw = {sizeof adamw, s->data ? &schedule : NULL, s->clip,
                                  s->weight_decay, s->betas};
    hp_optimizer *optimizer;
    hp_adamw_create(c, self->model, s->learning_rate, &adamw, &optimizer);
    self->plan = (hp_training_plan){sizeof self->plan, optimizer, rehearsed_loss, self,
                                    s->global_batch / s->micro_batch};
    return hp_check(c);
}
