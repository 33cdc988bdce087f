/* Generates text token by token with a key-value cache, drawing by temperature and top-k. */
#include "hptrain/sample.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "hptrain/model.h"
#include "hptrain/plan.h"
#include "hptrain/run_settings.h"

/* A long prompt is fed in parts, as every position gets logits. */
enum { TOKENS_AT_ONCE = 256 };
enum { LONGEST_CHARACTER = 4 };

typedef struct sampler {
    const hptrain_run *run;
    int64_t window;
    int64_t *tokens;
    int64_t count;
    hp_kv_cache *cache;
    int64_t fed; /* the tokens before this one have been through the model */
    double *probabilities;
    char unfinished[LONGEST_CHARACTER]; /* the start of a character that is yet to be printed */
    size_t unfinished_length;
} sampler;

/* A full window starts again from its later half, since the positions have to. */
static hp_tensor compute_logits(hp_ctx *c, sampler *self) {
    if (!self->cache || hp_kv_cache_length(self->cache) + self->count - self->fed > self->window) {
        self->fed =
            max_i64(self->count - (self->cache ? divide_up(self->window, 2) : self->window), 0);
        hp_kv_cache_destroy(c, self->cache);
        hp_kv_cache_create(c, &self->cache);
    }
    hp_tensor all = NULL;
    while (self->fed < self->count) {
        int64_t length = min_i64(self->count - self->fed, TOKENS_AT_ONCE);
        hp_drop(c, all);
        all = hp_kv_cache_call(
            c, self->cache, self->run->model,
            hp_tensor_from(c, self->tokens + self->fed, HP_INT64, HP_INTS(1, length)));
        self->fed += length;
    }
    hp_tensor last = hp_dtensor_to_full(c, hp_reshape(c, hp_select(c, all, 1, -1), HP_INTS(-1)));
    return hp_slice(c, hp_cast(c, last, HP_FLOAT64), 0, 0,
                    min_i64(self->run->tokens.vocabulary, self->run->info.vocabulary), 1);
}

static int64_t draw_token(hp_ctx *c, const sampler *self, hp_tensor logits) {
    const hptrain_settings *s = &self->run->settings;
    int64_t count = hp_tensor_count(c, logits);
    hp_tensor indices = NULL;
    if (s->temperature == 0 || (s->top_k > 0 && s->top_k < count)) {
        count = s->temperature == 0 ? 1 : s->top_k;
        logits = hp_topk(c, logits, count, 0, true, &indices);
    }
    hp_tensor scaled = hp_div(c, logits, hp_number(c, s->temperature > 0 ? s->temperature : 1));
    hp_tensor_read(c, hp_softmax(c, scaled, 0), self->probabilities, HP_FLOAT64, count);
    if (isnan(self->probabilities[0]))
        hp_fail(c, HP_ERROR_NUMERIC, "the model's logits are not finite");
    double left = hp_tensor_item(c, hp_random_uniform(c, HP_FLOAT32, NULL, 0));
    int64_t chosen = 0;
    while (chosen + 1 < count && (left -= self->probabilities[chosen]) >= 0)
        chosen++;
    double token = indices ? hp_tensor_item(c, hp_select(c, indices, 0, chosen)) : (double)chosen;
    return hp_check(c) == HP_OK ? (int64_t)token : 0;
}

/* How many bytes at the end of a text begin a UTF-8 character without completing it. */
static size_t count_unfinished(const char *text, size_t length) {
    for (size_t back = 1; back < LONGEST_CHARACTER && back <= length; back++) {
        size_t leading_ones =
            (size_t)__builtin_clz(~((unsigned)(uint8_t)text[length - back] << 24));
        if (leading_ones != 1)
            return leading_ones > back ? back : 0;
    }
    return 0;
}

static void print_bytes(hp_ctx *c, sampler *self, const char *bytes, size_t count, bool is_last) {
    if (!hp_job_leads(c) || hp_check(c) != HP_OK)
        return;
    size_t length = self->unfinished_length + count;
    char *text = must_allocate(length + 1, 1);
    memcpy(text, self->unfinished, self->unfinished_length);
    memcpy(text + self->unfinished_length, bytes, count);
    self->unfinished_length = is_last ? 0 : count_unfinished(text, length);
    length -= self->unfinished_length;
    memcpy(self->unfinished, text + length, self->unfinished_length);
    text_make_printable(text, length, "\n\t");
    fwrite(text, 1, length, stdout);
    free(text);
    run_flush_output(c);
}

/* As in training, a prompt that has the begin token itself gets no second one. */
static void drop_second_begin_token(hp_ctx *c, sampler *self) {
    hp_tensor around = hp_tokenizer_encode(c, self->run->tokenizer, "", 0, NULL);
    int64_t added = hp_tensor_count(c, around);
    if (added == 0 || self->count <= added)
        return;
    double begin = hp_tensor_item(c, hp_select(c, around, 0, 0));
    if ((double)self->tokens[0] == begin && (double)self->tokens[1] == begin)
        memmove(self->tokens, self->tokens + 1, (size_t)--self->count * sizeof *self->tokens);
}

/* Without a prompt the text begins as after the end of another. */
static void take_prompt(hp_ctx *c, sampler *self) {
    const hptrain_run *run = self->run;
    const char *prompt = run->settings.prompt ? run->settings.prompt : "";
    hp_tensor tokens =
        hp_tokenizer_encode(c, run->tokenizer, prompt, (int64_t)strlen(prompt), NULL);
    self->count = hp_tensor_count(c, tokens);
    self->tokens = must_allocate((size_t)(self->count + 1 + run->settings.sample_length),
                                 sizeof *self->tokens);
    hp_tensor_read(c, tokens, self->tokens, HP_INT64, self->count);
    drop_second_begin_token(c, self);
    if (self->count == 0)
        self->tokens[self->count++] = max_i64(run->tokens.end_token, 0);
    print_bytes(c, self, prompt, strlen(prompt), false);
}

hp_status sample_print(hp_ctx *c, const hptrain_run *run, int64_t window) {
    if (hp_check(c) != HP_OK || !(hp_job_leads(c) || run->settings.is_model_divided))
        return hp_check(c);
    sampler self = {.run = run, .window = window};
    self.probabilities = must_allocate((size_t)run->tokens.vocabulary, sizeof *self.probabilities);
    hp_module_set_training(run->model, false);
    take_prompt(c, &self);
    for (int64_t i = 0; i < run->settings.sample_length && hp_check(c) == HP_OK; i++) {
        hp_scope_begin(c);
        int64_t token = draw_token(c, &self, compute_logits(c, &self));
        hp_scope_end(c);
        if (hp_tokenizer_stops_at(run->tokenizer, token))
            break;
        self.tokens[self.count++] = token;
        int64_t length;
        const char *bytes = hp_tokenizer_spell(run->tokenizer, token, &length);
        print_bytes(c, &self, bytes, (size_t)length, false);
    }
    print_bytes(c, &self, "\n", 1, true);
    free(self.tokens);
    free(self.probabilities);
    return hp_check(c);
}

hp_status sample_command(hp_ctx *c, hptrain_run *self) {
    if (model_build(c, self) != HP_OK || model_load_tokenizer(c, self) != HP_OK)
        return hp_check(c);
    run_settings_agree(c, self);
    run_settings_agree_on_config(c, self);
    plan_inference(c, self);
    return sample_print(c, self, self->info.max_length);
}
