/* Puts a run's settings into words. Checkpoints store these, so a name keeps its way of writing. */
#include "hptrain/run_settings.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "hptrain/model.h"

/* Where the settings go: to a hash, to a folder of checkpoints, or with neither to the job. */
typedef struct recipient {
    uint64_t *hash;
    hp_checkpoints *checkpoints;
} recipient;

static const recipient JOB = {0};

static void state(hp_ctx *c, recipient to, const char *name, const char *value) {
    if (to.hash)
        *to.hash = XXH3_64bits_withSeed(value, strlen(value), *to.hash);
    else if (to.checkpoints)
        hp_checkpoints_require(c, to.checkpoints, name, value);
    else
        hp_job_agree(c, name, value);
}

static void state_count(hp_ctx *c, recipient to, const char *name, int64_t value) {
    state(c, to, name, phrase_format("%" PRId64, value).text);
}

static void state_hash(hp_ctx *c, recipient to, const char *name, const char *what, uint64_t hash) {
    state(c, to, name, phrase_format("%s with hash %016" PRIx64, what, hash).text);
}

static void state_tokenizer(hp_ctx *c, recipient to, const run *self) {
    if (self->tokens.takes_bytes)
        state(c, to, "the tokenizer", "bytes");
    else
        state_hash(c, to, "the tokenizer", "files", self->tokens.hash);
}

static void state_inputs(hp_ctx *c, recipient to, const run *self) {
    const settings *s = &self->settings;
    state_tokenizer(c, to, self);
    if (self->data)
        state_hash(c, to, "--data", phrase_format("%" PRId64 " tokens", self->corpus.tokens).text,
                   self->corpus.hash);
    state_count(c, to, "--seq-len", s->length);
    state_count(c, to, "--micro-batch", s->micro_batch);
    state_count(c, to, "--global-batch", s->global_batch);
    /* Validation on files of its own takes no sample from training. */
    state_count(c, to, "--val-samples",
                self->validation_corpus.tokens > 0 ? 0 : s->validation_samples);
    state(c, to, "--no-shuffle", s->in_order ? "it on" : "it off");
    state(c, to, "--precision", s->is_bfloat16 ? "bf16" : "f32");
    state_count(c, to, "--lora", s->lora_rank);
    state(c, to, "--lora-alpha", phrase_number(s->lora_alpha).text);
}

static void state_weights(hp_ctx *c, recipient to, const run *self) {
    if (self->info.has_weights)
        state_hash(c, to, "--model's weights", "files", self->weights_hash);
    else
        state(c, to, "--model's weights", "random ones");
}

hp_status facts_agree(hp_ctx *c, run *self) {
    const settings *s = &self->settings;
    hp_job_agree(c, "the command", settings_command_name(s->command));
    state_inputs(c, JOB, self);
    state_hash(c, JOB, "the validation data",
               phrase_format("%" PRId64 " samples", hp_dataset_size(self->validation)).text,
               self->validation_corpus.hash);
    if (s->command == COMMAND_EVAL && s->validation_samples > 0)
        state_count(c, JOB, "--seed", s->seed);
    state_count(c, JOB, "--steps", s->steps);
    state_count(c, JOB, "--eval-every", s->eval_every);
    hp_job_agree(c, "saving", s->saves ? "it on" : "--no-save");
    if (s->is_model_divided) {
        const char *prompt = s->prompt ? s->prompt : "";
        phrase sampling = phrase_format("%" PRId64 " tokens at %g, top-k %" PRId64 ", seed %" PRId64
                                        ", after a prompt",
                                        s->sample_length, s->temperature, s->top_k, s->seed);
        state_hash(c, JOB, "the sample", sampling.text, XXH3_64bits(prompt, strlen(prompt)));
    }
    self->weights_hash = run_hash_weights(c, self);
    state_weights(c, JOB, self);
    return hp_check(c);
}

hp_status facts_agree_on_config(hp_ctx *c, const run *self) {
    state_hash(c, JOB, "config.json", "settings", self->info.settings_hash);
    return hp_check(c);
}

/* All that decides the weights, but for the number of steps. */
static void state_run(hp_ctx *c, recipient to, const run *self) {
    const settings *s = &self->settings;
    state_hash(c, to, "config.json", "settings", self->info.settings_hash);
    state_weights(c, to, self);
    state_inputs(c, to, self);
    state_count(c, to, "--seed", s->seed);
    state(c, to, "--lr", phrase_number(s->learning_rate).text);
    state(c, to, "--schedule", s->is_cosine ? "cosine" : "constant");
    if (self->warmup_follows_steps)
        state(c, to, "--warmup", "its default");
    else
        state_count(c, to, "--warmup", s->warmup);
    state(c, to, "--betas",
          phrase_format("%s,%s", phrase_number(s->betas[0]).text, phrase_number(s->betas[1]).text)
              .text);
    state(c, to, "--weight-decay", phrase_number(s->weight_decay).text);
    state(c, to, "--clip", phrase_number(s->clip).text);
}

hp_status facts_require(hp_ctx *c, const run *self) {
    state_run(c, (recipient){.checkpoints = self->checkpoints}, self);
    return hp_check(c);
}

hp_status facts_require_model(hp_ctx *c, const run *self) {
    recipient to = {.checkpoints = self->checkpoints};
    state_hash(c, to, "config.json", "settings", self->info.settings_hash);
    state_weights(c, to, self);
    state_tokenizer(c, to, self);
    return hp_check(c);
}

uint64_t facts_hash(hp_ctx *c, const run *self) {
    uint64_t hash = 0;
    state_run(c, (recipient){.hash = &hash}, self);
    state_count(c, (recipient){.hash = &hash}, "--steps", self->settings.steps);
    return hash;
}
