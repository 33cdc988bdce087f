/* A simple sampler: it runs the whole window again for every token. */
#include "hptrain/sample.h"

#include <hp/hp.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/text.h"

/* Adding Gumbel noise to the logits and taking the largest draws from their softmax. */
static uint8_t choose(const float *logits, const double *uniform, double temperature) {
    int best = 0;
    double best_score = -INFINITY;
    for (int token = 0; token < BYTE_TOKENS; token++) {
        double noise = temperature > 0 ? -temperature * log(-log(uniform[token])) : 0;
        if (logits[token] + noise > best_score) {
            best_score = logits[token] + noise;
            best = token;
        }
    }
    return (uint8_t)best;
}

/* The logits of the bytes at the window's last position. */
static hp_tensor last_logits(hp_ctx *c, hp_module *model, const uint8_t *window, int64_t length) {
    hp_tensor all =
        hp_call(c, model, NULL, hp_tensor_from(c, window, HP_UINT8, HP_INTS(1, length)));
    return hp_slice(c, hp_select(c, all, 1, -1), -1, 0, BYTE_TOKENS, 1);
}

static uint8_t next_token(hp_ctx *c, hp_module *model, const uint8_t *text, int64_t count,
                          const settings *s) {
    int64_t length = min_i64(count, s->length);
    float logits[BYTE_TOKENS] = {0};
    double uniform[BYTE_TOKENS] = {0};
    hp_scope_begin(c);
    hp_tensor_read(c, last_logits(c, model, text + count - length, length), logits, HP_FLOAT32,
                   BYTE_TOKENS);
    hp_tensor_read(c, hp_random_uniform(c, HP_FLOAT32, HP_INTS(BYTE_TOKENS)), uniform, HP_FLOAT64,
                   BYTE_TOKENS);
    hp_scope_end(c);
    return choose(logits, uniform, s->temperature);
}

hp_status sample_print(hp_ctx *c, hp_module *model, const settings *s) {
    bool has_prompt = s->prompt && *s->prompt;
    const char *prompt = has_prompt ? s->prompt : "\n";
    int64_t count = (int64_t)strlen(prompt);
    int64_t total = count + s->sample_length;
    char *text = must_allocate((size_t)total + 1, 1);
    text_copy(text, (size_t)total + 1, prompt);
    hp_module_set_training(model, false);
    hp_set_grad_enabled(c, false);
    for (; count < total && hp_check(c) == HP_OK; count++)
        text[count] = (char)next_token(c, model, (const uint8_t *)text, count, s);
    text_make_printable(text, (size_t)count, "\n\t");
    if (hp_check(c) == HP_OK && hp_job_leads(c) &&
        (puts(text + !has_prompt) < 0 || fflush(stdout) != 0))
        hp_fail(c, HP_ERROR_FILE, "cannot write the sample to standard output");
    free(text);
    return hp_check(c);
}
