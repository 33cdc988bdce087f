/* Continues a prompt token by token, and prints the text as it comes. */
#include "hptrain/sample.h"

#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "hptrain/generation/generator.h"
#include "hptrain/generation/streamer.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/plan.h"
#include "hptrain/setup/run_settings.h"

typedef struct sampler {
    const hptrain_run *run;
    int64_t *tokens;
    int64_t count;
    streamer output;
} sampler;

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
    streamer_add(c, &self->output, prompt, strlen(prompt));
}

/* A full window starts again from its later half, since the positions have to. */
static void generate(hp_ctx *c, sampler *self, int64_t window) {
    const hptrain_run *run = self->run;
    generator source = {.run = run};
    int64_t first = max_i64(self->count - window, 0);
    for (int64_t i = 0; i < run->settings.sample_length && hp_check(c) == HP_OK; i++) {
        if (self->count - first > window)
            first = self->count - divide_up(window, 2);
        int64_t token = generator_next(c, &source, self->tokens + first, self->count - first);
        if (token < 0 || hp_tokenizer_stops_at(run->tokenizer, token))
            break;
        self->tokens[self->count++] = token;
        int64_t length;
        bool is_first = i == 0 && self->output.length == 0;
        const char *bytes = (is_first ? hp_tokenizer_spell_first
                                      : hp_tokenizer_spell)(run->tokenizer, token, &length);
        streamer_add(c, &self->output, bytes, (size_t)length);
    }
    generator_destroy(c, &source);
}

hp_status sample_print(hp_ctx *c, const hptrain_run *run, int64_t window) {
    if (hp_check(c) != HP_OK || !(hp_job_leads(c) || run->settings.is_model_divided))
        return hp_check(c);
    sampler self = {.run = run, .output = {.is_silent = !hp_job_leads(c)}};
    hp_module_set_training(run->model, false);
    take_prompt(c, &self);
    generate(c, &self, window);
    streamer_finish(c, &self.output);
    streamer_destroy(&self.output);
    free(self.tokens);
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
