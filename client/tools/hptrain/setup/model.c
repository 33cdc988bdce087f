/* Reads the folder of --model: the architecture, the weights and the tokenizer. */
#include "hptrain/setup/model.h"

#include <inttypes.h>

#include "common/program/log.h"
#include "hptrain/setup/adapters.h"
#include "hptrain/setup/base_dtype.h"
#include "hptrain/setup/chat_template.h"

/* Migration: a run of release 0.1.0 reads the folder as that release did, which refused less. */
static bool is_as_in_0_1(const hptrain_run *self) {
    return self->rules == RULES_0_1;
}

/* A stored adapter stays apart from the weights if it trains, or if those may be rounded: it then
 * runs on the base that it has in a run with that --base-dtype. */
static bool keeps_adapter(const hptrain_settings *s) {
    return s->adapter && (s->lora_rank > 0 || s->base_dtype > HP_BASE_FLOAT32);
}

hp_model_options model_reading_options(const hptrain_run *self) {
    return (hp_model_options){.size = sizeof(hp_model_options),
                              .from_scratch = self->settings.from_scratch,
                              .as_in_0_1 = is_as_in_0_1(self),
                              .adapter = self->settings.adapter,
                              .keeps_adapter = keeps_adapter(&self->settings),
                              .adapter_dropout = &self->settings.lora_dropout};
}

/* A lone config.json describes a new model. With a tokenizer or --lora, the weights have more
 * likely been left behind. A dry run needs none, and only warns. */
static hp_status check_has_weights(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    const char *tokenizer = hp_tokenizer_find_file(s->model);
    if (self->info.has_weights || s->from_scratch || is_as_in_0_1(self) ||
        (!tokenizer && s->lora_rank == 0))
        return hp_check(c);
    failure why;
    failure_format(&why,
                   "%s has no weights, though %s %s; fetch its model.safetensors, or give "
                   "--from-scratch to start from random ones",
                   s->model, tokenizer ? "it has" : "they are needed for",
                   tokenizer ? tokenizer : "--lora");
    if (!s->is_dry_run)
        return hp_fail(c, HP_ERROR_FILE, why.text);
    if (hp_job_leads(c))
        log_line(LOG_LEVEL_WARNING, "%s", why.text);
    return hp_check(c);
}

hp_status model_build(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    hp_model_options options = model_reading_options(self);
    options.info = &self->info;
    options.is_quiet = self->is_trial;
    hp_init_on_device_begin(c, "meta", true);
    hp_model_create(c, s->model, &options, &self->model);
    hp_init_on_device_end(c);
    if (hp_check(c) != HP_OK || check_has_weights(c, self) != HP_OK)
        return hp_check(c);
    if (s->given_length > self->info.max_length)
        run_reject_flags(c, self,
                         "--seq-len is %" PRId64 ", but the model has only %" PRId64 " positions",
                         s->given_length, self->info.max_length);
    adapters_add(c, self);
    base_dtype_apply(c, self, &options);
    return hp_module_set_precision(c, self->model, s->is_bfloat16 ? HP_BFLOAT16 : HP_FLOAT32);
}

hp_status model_create_tokenizer(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    hp_tokenizer_options options = {.size = sizeof options,
                                    .info = &self->tokens,
                                    .model_vocabulary = self->info.vocabulary,
                                    .base_folder = s->adapter ? s->model : NULL,
                                    .as_in_0_1 = is_as_in_0_1(self)};
    return hp_tokenizer_create(c, s->takes_bytes ? NULL : s->tokenizer_folder, &options,
                               &self->tokenizer);
}

hp_status model_load_tokenizer(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    const hp_model_info *model = &self->info;
    if (model_create_tokenizer(c, self) != HP_OK || !self->tokens.takes_bytes)
        return hp_check(c);
    if (model->vocabulary < self->tokens.vocabulary)
        return run_fail(c, HP_ERROR_FILE,
                        "the model's vocab_size is %" PRId64 ", but bytes as tokens need %" PRId64,
                        model->vocabulary, self->tokens.vocabulary);
    bool are_meant = s->takes_bytes || model->takes_bytes || is_as_in_0_1(self);
    if (model->has_weights && model->vocabulary > HP_MODEL_LARGEST_BYTE_VOCABULARY && !are_meant)
        return run_fail(c, HP_ERROR_FILE,
                        "%s has weights for %" PRId64 " tokens, but no tokenizer.json; fetch that, "
                        "or give --bytes to take bytes as tokens",
                        s->model, model->vocabulary);
    return HP_OK;
}

hp_status model_choose_trained_tokens(hp_ctx *c, hptrain_run *self) {
    hp_model_options options = model_reading_options(self);
    return adapters_choose_tokens(c, self, &options);
}

hp_status model_load_weights(hp_ctx *c, const hptrain_run *self, hp_module *model) {
    hp_model_options options = model_reading_options(self);
    options.is_quiet = true; /* model_build has warned */
    return hp_model_load_with(c, model, self->settings.model, &options);
}

uint64_t model_hash_weights(hp_ctx *c, const hptrain_run *self) {
    hp_model_options options = model_reading_options(self);
    return hp_model_hash_weights_with(c, self->settings.model, &options);
}

static hp_model_save_options saving_options(const hptrain_run *self) {
    hp_model_save_options options = {.size = sizeof options,
                                     .tokenizer = self->tokenizer,
                                     .tokenizer_source = self->settings.tokenizer_folder};
    chat_template_fill_save_options(self, &options);
    return options;
}

hp_status model_export(hp_ctx *c, const hptrain_run *self, const char *folder) {
    hp_model_save_options options = saving_options(self);
    options.dtype = self->settings.out_dtype;
    return hp_model_save(c, self->model, self->settings.model, folder, &options);
}

hp_status model_export_adapter(hp_ctx *c, const hptrain_run *self, const char *folder) {
    const hub_model *base = self->settings.adapter ? &self->base_origin : &self->origin;
    hp_model_save_options options = saving_options(self);
    options.only_adapters = true;
    options.base_name = *base->name ? base->name : NULL;
    options.base_revision = *base->name ? base->commit : NULL;
    return hp_model_save(c, self->model, self->settings.model, folder, &options);
}
