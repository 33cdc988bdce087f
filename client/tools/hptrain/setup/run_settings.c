/* Describes a run as the typed settings that a checkpoint stores, in sections that
 * docs/checkpoints.md lists. Their keys are the format, so none can be renamed. */
#include "hptrain/setup/run_settings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/files/checkpoint_settings.h"
#include "common/files/json_plain.h"
#include "common/program/must.h"
#include "hptrain/setup/adapters.h"
#include "hptrain/setup/base_dtype.h"
#include "hptrain/setup/chat_template.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/rules.h"

/* ---- The sections. Each is a new object. ---- */

static phrase hash_text(uint64_t hash) {
    return phrase_format("%016" PRIx64, hash);
}

static json_t *describe_files(uint64_t hash) {
    return must(json_pack("{ss ss}", "source", "files", "hash", hash_text(hash).text));
}

static json_t *describe_weights(const hptrain_run *self) {
    return self->info.has_weights ? describe_files(self->weights_hash)
                                  : must(json_pack("{ss}", "source", "random"));
}

static json_t *describe_tokenizer(const hptrain_run *self) {
    return self->tokens.takes_bytes ? must(json_pack("{ss}", "source", "bytes"))
                                    : describe_files(self->tokens.hash);
}

static json_t *describe_data(const hptrain_run *self) {
    return must(json_pack("{sI ss}", "token_count", (json_int_t)self->corpus.tokens, "hash",
                          hash_text(self->corpus.hash).text));
}

/* Moves the keys of `more` to `object`, and returns that. */
static json_t *add_keys(json_t *object, json_t *more) {
    return must(json_object_update_new(object, more) == 0 ? object : NULL);
}

/* The flags that decide the batches and the forward pass. */
static json_t *describe_input_flags(const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    /* Validation on files of its own takes no sample from training. */
    int64_t held_out = self->validation_corpus.tokens > 0 ? 0 : s->validation_samples;
    /* clang-format off */
    json_t *flags = must(json_pack("{sI sI sI sI sb ss ss sI sf}",
                                   "seq_len", (json_int_t)s->length,
                                   "micro_batch", (json_int_t)s->micro_batch,
                                   "global_batch", (json_int_t)s->global_batch,
                                   "val_samples", (json_int_t)held_out,
                                   "no_shuffle", s->in_order,
                                   "precision", s->is_bfloat16 ? "bf16" : "f32",
                                   "math", s->is_math_fast ? "fast" : "exact",
                                   "lora", (json_int_t)s->lora_rank,
                                   "lora_alpha", s->lora_alpha));
    /* clang-format on */
    if (s->lora_rank > 0 || s->command != COMMAND_TRAIN)
        add_keys(flags, json_pack("{ss}", "base_dtype", base_dtype_describe(self)));
    return add_keys(flags, adapters_describe(self));
}

/* The flags that decide what conversations become. A run without any has none of them. */
static json_t *describe_chat_flags(const hptrain_run *self) {
    if (self->corpus.conversations == 0)
        return must(json_object());
    phrase hash = phrase_format("hash %s", hash_text(chat_template_hash_text(self)).text);
    return must(json_pack("{ss ss*}", "chat_template", hash.text, CHAT_DATE_KEY,
                          self->chat.prints_date ? self->chat_date.text : NULL));
}

/* The flags that decide what text the data's records become. */
static json_t *describe_record_flags(const hptrain_run *self) {
    return add_keys(describe_chat_flags(self),
                    json_pack("{ss*}", "columns", self->settings.columns));
}

/* The flags that decide the updates. A default warm-up follows the number of steps. */
static json_t *describe_training_flags(const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    json_t *warmup = self->warmup_follows_steps ? json_string("default") : json_integer(s->warmup);
    /* clang-format off */
    return must(json_pack("{sI sf ss so s[ff] sf sf}",
                          "seed", (json_int_t)s->seed,
                          "lr", s->learning_rate,
                          "schedule", s->is_cosine ? "cosine" : "constant",
                          "warmup", warmup,
                          "betas", s->betas[0], s->betas[1],
                          "weight_decay", s->weight_decay,
                          "clip", s->clip));
    /* clang-format on */
}

/* The flags that choose among the weights by their validation loss. With either of them, the
 * validations decide the result too. */
static json_t *describe_choosing_flags(const hptrain_settings *s) {
    json_t *every = settings_decide_on_validation(s) ? json_integer(s->eval_every) : NULL;
    return must(json_pack("{sb sI so*}", "keep_best", s->keeps_best, "patience",
                          (json_int_t)s->patience, "eval_every", every));
}

static json_t *describe_validation(const hptrain_run *self) {
    if (!settings_decide_on_validation(&self->settings))
        return must(json_object());
    return must(json_pack("{s{sI ss}}", SECTION_VALIDATION, "sample_count",
                          (json_int_t)hp_dataset_size(self->validation), "hash",
                          hash_text(self->validation_corpus.hash).text));
}

/* The sections that come from the folder of --model. */
static json_t *describe_model_folder(const hptrain_run *self) {
    const char *model = self->info.settings_json;
    return must(json_pack("{so so so}", SECTION_MODEL,
                          json_plain_loadb(model, strlen(model), 0, NULL), SECTION_WEIGHTS,
                          describe_weights(self), SECTION_TOKENIZER, describe_tokenizer(self)));
}

/* All that decides the weights, but for the number of steps. */
static json_t *describe_run(const hptrain_run *self) {
    json_t *flags = add_keys(describe_input_flags(self), describe_training_flags(self));
    add_keys(flags, describe_record_flags(self));
    add_keys(flags, describe_choosing_flags(&self->settings));
    return add_keys(add_keys(describe_model_folder(self), describe_validation(self)),
                    json_pack("{so so so}", SECTION_DATA, describe_data(self), SECTION_FLAGS, flags,
                              SECTION_HPTRAIN, rules_describe(self)));
}

/* ---- With the job's other workers ---- */

/* States each of `flags` as a fact of the job, and frees them. */
static void agree_on_flags(hp_ctx *c, json_t *flags) {
    const char *key;
    json_t *value;
    json_object_foreach (flags, key, value)
        hp_job_agree(c, checkpoint_setting_name(SECTION_FLAGS, key).text,
                     checkpoint_setting_text(value).text);
    json_decref(flags);
}

/* States a whole section as one fact, as in "token_count 592, hash H", and frees it. */
static void agree_on_section(hp_ctx *c, const char *name, json_t *section) {
    phrase all = {""};
    const char *key;
    json_t *value;
    json_object_foreach (section, key, value)
        text_append(all.text, sizeof all.text, "%s%s %s", *all.text ? ", " : "", key,
                    checkpoint_setting_text(value).text);
    hp_job_agree(c, name, all.text);
    json_decref(section);
}

static void agree_on_hash(hp_ctx *c, const char *name, const char *what, uint64_t hash) {
    hp_job_agree(c, name, phrase_format("%s, hash %s", what, hash_text(hash).text).text);
}

/* The workers of a divided model generate the sample together. */
static void agree_on_sample(hp_ctx *c, const hptrain_settings *s) {
    const char *prompt = s->prompt ? s->prompt : "";
    phrase sampling = phrase_format("%" PRId64 " tokens at %g, top-k %" PRId64
                                    ", top-p %g, seed %" PRId64 ", after a prompt",
                                    s->sample_length, s->temperature, s->top_k, s->top_p, s->seed);
    agree_on_hash(c, "the sample", sampling.text, XXH3_64bits(prompt, strlen(prompt)));
}

hp_status run_settings_agree(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    hp_job_agree(c, "the command",
                 settings_command_name(s->verifies ? COMMAND_VERIFY : s->command));
    agree_on_section(c, "the tokenizer", describe_tokenizer(self));
    agree_on_flags(c, describe_chat_flags(self));
    if (self->data)
        agree_on_section(c, "--data", describe_data(self));
    agree_on_flags(c, describe_input_flags(self));
    agree_on_hash(c, "the validation data",
                  phrase_format("%" PRId64 " samples", hp_dataset_size(self->validation)).text,
                  self->validation_corpus.hash);
    if (s->command == COMMAND_EVAL && s->validation_samples > 0)
        agree_on_flags(c, must(json_pack("{sI}", "seed", (json_int_t)s->seed)));
    agree_on_flags(c, must(json_pack("{sI sI sb}", "steps", (json_int_t)s->steps, "eval_every",
                                     (json_int_t)s->eval_every, "no_save", !s->saves)));
    agree_on_flags(c, describe_choosing_flags(s));
    if (s->is_model_divided)
        agree_on_sample(c, s);
    self->weights_hash = model_hash_weights(c, self);
    agree_on_section(c, "--model's weights", describe_weights(self));
    return hp_check(c);
}

hp_status run_settings_agree_on_config(hp_ctx *c, const hptrain_run *self) {
    const char *model = self->info.settings_json;
    agree_on_hash(c, "config.json", "settings", XXH3_64bits(model, strlen(model)));
    return hp_check(c);
}

/* ---- With a checkpoint ---- */

/* Frees `sections`. */
static hp_status require(hp_ctx *c, const hptrain_run *self, json_t *sections) {
    char *text = must(json_plain_dumps(sections, 0));
    hp_checkpoints_require_json(c, self->checkpoints, text);
    free(text);
    json_decref(sections);
    return hp_check(c);
}

/* The data's hash is of its tokens, and so changes with the tokenizer and the records' flags. Those
 * come first, for a comparison to name the cause. */
static json_t *describe_causes(const hptrain_run *self) {
    return add_keys(describe_model_folder(self),
                    json_pack("{so}", SECTION_FLAGS, describe_record_flags(self)));
}

hp_status run_settings_require(hp_ctx *c, const hptrain_run *self) {
    require(c, self, describe_causes(self));
    return require(c, self, describe_run(self));
}

/* Frees `sections`. */
static bool match(const json_t *stored, json_t *sections, failure *why) {
    bool are_same = checkpoint_settings_check(stored, sections, why);
    json_decref(sections);
    return are_same;
}

/* An adapter and its base have one hash between them. */
bool run_settings_match(const hptrain_run *self, const json_t *stored, failure *why) {
    const hptrain_settings *s = &self->settings;
    if (match(stored, describe_model_folder(self), why))
        return match(stored, describe_causes(self), why) && match(stored, describe_run(self), why);
    if (s->adapter)
        text_append(why->text, sizeof why->text, ", in the adapter %s or in its --base-model %s",
                    s->adapter, s->model);
    return false;
}

hp_status run_settings_require_model(hp_ctx *c, const hptrain_run *self) {
    return require(c, self, describe_model_folder(self));
}

uint64_t run_settings_hash(const hptrain_run *self) {
    if (self->undated_hash != 0)
        return self->undated_hash;
    json_t *sections = describe_run(self);
    if (!self->settings.is_math_fast) /* so a run that is older than that key keeps its folder */
        json_object_del(json_object_get(sections, SECTION_FLAGS), "math");
    char *text = must(json_plain_dumps(sections, JSON_SORT_KEYS));
    uint64_t hash = XXH3_64bits_withSeed(text, strlen(text), (uint64_t)self->settings.steps);
    free(text);
    json_decref(sections);
    return hash;
}

uint64_t run_settings_hash_undated(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    hptrain_run undated = *self;
    undated.weights_hash = model_hash_weights(c, self);
    undated.corpus.tokens = 0;
    undated.corpus.hash = self->corpus.undated_hash;
    undated.chat.prints_date = false;
    bool validates_apart = s->validation_paths.count > 0 || *self->corpus.held_out_files;
    phrase given = phrase_format("%" PRId64 " %a %d %d", s->given_length, s->epochs,
                                 s->is_micro_batch_given, validates_apart);
    return XXH3_64bits_withSeed(given.text, strlen(given.text), run_settings_hash(&undated));
}

static bool has_source(const json_t *stored, const char *section, const char *source) {
    const char *found = json_string_value(checkpoint_setting_get(stored, section, "source"));
    return found && strcmp(found, source) == 0;
}

void run_settings_take_model_flags(hptrain_settings *s, const json_t *stored) {
    s->lora_rank = json_integer_value(checkpoint_setting_get(stored, SECTION_FLAGS, "lora"));
    s->lora_alpha = json_number_value(checkpoint_setting_get(stored, SECTION_FLAGS, "lora_alpha"));
    if (s->base_dtype == HP_BASE_AS_STORED)
        s->base_dtype = base_dtype_of_checkpoint(stored);
    s->from_scratch = has_source(stored, SECTION_WEIGHTS, "random");
    s->takes_bytes = has_source(stored, SECTION_TOKENIZER, "bytes");
}
