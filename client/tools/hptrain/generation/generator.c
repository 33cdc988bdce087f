/* Runs the model with a key-value cache, and draws from its logits in the order of `transformers`:
 * temperature, top-k, top-p. */
#include "hptrain/generation/generator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "common/program/must.h"

/* A long prompt is fed in parts, which bound the activations and can be interrupted. */
enum { TOKENS_AT_ONCE = 256 };

/* Crops the cache to what it shares with `tokens`, but for the last, whose logits are needed. */
static void keep_shared_start(hp_ctx *c, generator *self, const int64_t *tokens, int64_t count) {
    if (!self->cache)
        hp_kv_cache_create(c, &self->cache);
    int64_t most = min_i64(hp_kv_cache_length(self->cache), count - 1);
    self->reused = 0;
    while (self->reused < most && self->cached[self->reused] == tokens[self->reused])
        self->reused++;
    hp_kv_cache_crop(c, self->cache, self->reused);
    self->cached =
        must(array_reserve(self->cached, &self->capacity, (size_t)count, sizeof *tokens));
    memcpy(self->cached + self->reused, tokens + self->reused,
           (size_t)(count - self->reused) * sizeof *tokens);
}

/* The float64 logits of the tokens that have a text, on the CPU; NULL if it is interrupted. */
static hp_tensor compute_logits(hp_ctx *c, generator *self, const int64_t *tokens, int64_t count) {
    const hptrain_run *run = self->run;
    hp_tensor all = NULL;
    for (int64_t fed = self->reused; fed < count; fed += TOKENS_AT_ONCE) {
        if (self->is_interrupted && *self->is_interrupted)
            return NULL;
        int64_t length = min_i64(count - fed, TOKENS_AT_ONCE);
        hp_drop(c, all);
        all = hp_kv_cache_call_last(c, self->cache, run->model,
                                    hp_tensor_from(c, tokens + fed, HP_INT64, HP_INTS(1, length)));
    }
    hp_tensor last = hp_dtensor_to_full(c, hp_reshape(c, hp_select(c, all, 1, -1), HP_INTS(-1)));
    return hp_slice(c, hp_cast(c, hp_to(c, last, "cpu"), HP_FLOAT64), 0, 0,
                    min_i64(run->tokens.vocabulary, run->info.vocabulary), 1);
}

static int compare_descending(const void *first, const void *second) {
    double a = *(const double *)first;
    double b = *(const double *)second;
    return (a < b) - (a > b);
}

/* Zeroes all but the fewest likeliest tokens whose probabilities reach `top_p`, and gives their
 * sum. Those below (1 - top_p) / count together fall short of 1 - top_p, so they need no sorting.
 */
static double keep_nucleus(double *probabilities, int64_t count, double top_p) {
    double *sorted = must_allocate((size_t)count, sizeof *sorted);
    size_t candidates = 0;
    for (int64_t i = 0; i < count; i++)
        if (probabilities[i] >= (1 - top_p) / (double)count)
            sorted[candidates++] = probabilities[i];
    qsort(sorted, candidates, sizeof *sorted, compare_descending);
    size_t last = 0;
    for (double sum = sorted[0]; sum < top_p && last + 1 < candidates;)
        sum += sorted[++last];
    double kept = 0;
    for (int64_t i = 0; i < count; i++) {
        if (probabilities[i] < sorted[last])
            probabilities[i] = 0;
        kept += probabilities[i];
    }
    free(sorted);
    return kept;
}

/* The index at which the running sum of the probabilities passes `point`. */
static int64_t choose(const double *probabilities, int64_t count, double point) {
    int64_t chosen = 0;
    for (int64_t i = 0; i < count && point >= 0; i++) {
        chosen = probabilities[i] > 0 ? i : chosen;
        point -= probabilities[i];
    }
    return chosen;
}

static int64_t draw(hp_ctx *c, const hptrain_settings *s, hp_tensor logits) {
    hp_tensor indices = NULL;
    if (s->temperature == 0) {
        indices = hp_reshape(c, hp_argmax(c, logits, 0, false), HP_INTS(1));
        logits = hp_index_select(c, logits, 0, indices);
    } else if (s->top_k > 0 && s->top_k < hp_tensor_count(c, logits)) {
        logits = hp_topk(c, logits, s->top_k, 0, true, &indices);
    }
    int64_t count = hp_tensor_count(c, logits);
    double *probabilities = must_allocate((size_t)max_i64(count, 1), sizeof *probabilities);
    hp_tensor scaled = hp_div(c, logits, hp_number(c, s->temperature > 0 ? s->temperature : 1));
    hp_tensor_read(c, hp_softmax(c, scaled, 0), probabilities, HP_FLOAT64, count);
    if (isnan(probabilities[0]))
        hp_fail(c, HP_ERROR_NUMERIC, "the model's logits are not finite");
    double point = hp_tensor_item(c, hp_random_uniform(c, HP_FLOAT32, NULL, 0));
    if (s->top_p < 1 && hp_check(c) == HP_OK)
        point *= keep_nucleus(probabilities, count, s->top_p);
    int64_t chosen = choose(probabilities, count, point);
    free(probabilities);
    double token = indices ? hp_tensor_item(c, hp_select(c, indices, 0, chosen)) : (double)chosen;
    return hp_check(c) == HP_OK ? (int64_t)token : -1;
}

int64_t generator_next(hp_ctx *c, generator *self, const int64_t *tokens, int64_t count) {
    keep_shared_start(c, self, tokens, count);
    hp_scope_begin(c);
    hp_tensor logits = compute_logits(c, self, tokens, count);
    int64_t token = logits ? draw(c, &self->run->settings, logits) : -1;
    hp_scope_end(c);
    return token;
}

void generator_destroy(hp_ctx *c, generator *self) {
    hp_kv_cache_destroy(c, self->cache);
    free(self->cached);
}
