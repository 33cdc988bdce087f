/* Reads the folder of --model: the architecture and the tokenizer. */
#include "hptrain/model.h"

#include <inttypes.h>

#include "common/program/log.h"

enum { LONGEST_DEFAULT_LENGTH = 256 };

hp_status run_load_model(hp_ctx *c, run *self) {
    settings *s = &self->settings;
    hp_init_on_device_begin(c, "meta", true);
    hp_model_create(c, s->model, &(hp_model_options){sizeof(hp_model_options), &self->info},
                    &self->model);
    hp_init_on_device_end(c);
    if (hp_check(c) != HP_OK)
        return hp_check(c);
    if (s->length == 0)
        s->length = min_i64(self->info.max_length, LONGEST_DEFAULT_LENGTH);
    if (s->length > self->info.max_length)
        run_reject_flags(c, self,
                         "--seq-len is %" PRId64 ", but the model has only %" PRId64 " positions",
                         s->length, self->info.max_length);
    if (s->lora_rank > 0)
        hp_lora_apply(c, self->model, self->info.blocks, s->lora_rank,
                      &(hp_lora_options){sizeof(hp_lora_options), s->lora_alpha});
    return hp_module_set_precision(c, self->model, s->is_bfloat16 ? HP_BFLOAT16 : HP_FLOAT32);
}

hp_status run_load_tokenizer(hp_ctx *c, run *self) {
    const hp_tokenizer_info *tokens = &self->tokens;
    hp_tokenizer_options options = {sizeof options, &self->tokens};
    if (hp_tokenizer_create(c, self->settings.model, &options, &self->tokenizer) != HP_OK)
        return hp_check(c);
    if (self->info.vocabulary < tokens->vocabulary)
        return run_fail(c, HP_ERROR_FILE,
                        "the model's vocab_size is %" PRId64 ", but %s need %" PRId64,
                        self->info.vocabulary,
                        tokens->takes_bytes ? "bytes as tokens" : "the tokens of tokenizer.json",
                        tokens->vocabulary);
    if (self->info.has_weights && tokens->takes_bytes &&
        self->info.vocabulary > tokens->vocabulary && hp_job_leads(c))
        log_line(LOG_LEVEL_WARNING,
                 "%s has no tokenizer.json, so the tokens are bytes, though the model has %" PRId64,
                 self->settings.model, self->info.vocabulary);
    return HP_OK;
}

hp_status run_load_weights(hp_ctx *c, const run *self, hp_module *model) {
    return hp_model_load(c, model, self->settings.model);
}

uint64_t run_hash_weights(hp_ctx *c, const run *self) {
    return hp_model_hash_weights(c, self->settings.model);
}

hp_status run_export_model(hp_ctx *c, const run *self, const char *folder) {
    hp_model_save_options options = {.size = sizeof options, .dtype = self->settings.out_dtype};
    return hp_model_save(c, self->model, self->settings.model, folder, &options);
}
