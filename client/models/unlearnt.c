/* Finds the tokens that a model has never learnt, from their rows in its stored weights.
 *
 * A token that is never an input gets no gradient in the embedding, so weight decay takes its row
 * to zero. Tokens that are never targets all get the same gradient in the head, so their rows
 * become twins. The sums are in float64 and in one order, so every worker finds the same. */
#include "models/unlearnt.h"

#include <inttypes.h>
#include <math.h>

#include "models/stored_matrix.h"
#include "nn/token_rows.h"

/* In SmolLM2-135M the ends of turns have twins at a cosine of 0.9998, and after its instruction
 * tuning at 0.993. GPT-2's bytes that UTF-8 never has are at 0.9975, and words at up to 0.93. */
static const double TWIN_COSINE = 0.997;
static const double FADED_SHARE = 0.1; /* of the mean length of a row */
enum { SAMPLED_ROWS = 256 };

/* An embedding or a head in the files, and the rows of it that are in question. */
typedef struct token_table {
    hp_ctx *c;
    const safetensors *file;
    stored_tensor stored;
    int64_t vocabulary;
    int64_t width;
    const int32_t *tokens;
    size_t count;
    float *rows;  /* [count, width] */
    float *other; /* [width], the row that was read last */
    bool *is_unlearnt;
} token_table;

static double dot(const token_table *self, const float *first, const float *second) {
    double sum = 0;
    for (int64_t i = 0; i < self->width; i++)
        sum += (double)first[i] * (double)second[i];
    return sum;
}

static double length_of(const token_table *self, const float *row) {
    return sqrt(dot(self, row, row));
}

static float *row_of(const token_table *self, size_t index) {
    return self->rows + (int64_t)index * self->width;
}

static bool read_row(const token_table *self, int64_t token, float *values) {
    return ctx_ok(self->c) &&
           stored_matrix_read_row(self->c, self->file, &self->stored, token, values);
}

static void mark_faded(const token_table *self) {
    int64_t count = min_i64(self->vocabulary, SAMPLED_ROWS);
    double mean = 0;
    for (int64_t i = 0; i < count && read_row(self, i * self->vocabulary / count, self->other); i++)
        mean += length_of(self, self->other) / (double)count;
    for (size_t i = 0; i < self->count; i++)
        if (length_of(self, row_of(self, i)) < FADED_SHARE * mean)
            self->is_unlearnt[i] = true;
}

static void mark_twins_of(const token_table *self, int64_t token) {
    if (token >= self->vocabulary || !read_row(self, token, self->other))
        return;
    double least = TWIN_COSINE * length_of(self, self->other);
    for (size_t i = 0; i < self->count; i++) {
        const float *row = row_of(self, i);
        if (self->tokens[i] != token && dot(self, row, self->other) > least * length_of(self, row))
            self->is_unlearnt[i] = true;
    }
}

/* Twins are looked for among the added tokens, and the spare rows past the tokenizer's last. */
static void mark_twins(const token_table *self, const hp_tokenizer *tokenizer) {
    for (size_t i = 0; i < tokenizer->added.count; i++)
        mark_twins_of(self, tokenizer->added.items[i].id);
    for (int64_t i = 0; i < SAMPLED_ROWS; i++)
        mark_twins_of(self, tokenizer->info.vocabulary + i);
}

/* A layer whose weight is not stored under its own name is tied to one that is. */
static void mark_in_layer(token_table *self, const weight_files *weights, const hp_module *m,
                          const hp_tokenizer *tokenizer) {
    hp_ctx *c = self->c;
    const parameter *weight = module_find_own(m, ROLE_PARAMETER, "weight");
    const char *name = weight->path->text;
    self->vocabulary = weight->value->shape.sizes[0];
    self->width = weight->value->shape.sizes[1];
    self->file = stored_matrix_find(weights, &name, &self->stored);
    if (!self->file || !stored_matrix_is(&self->stored, self->vocabulary, self->width))
        return;
    self->rows = memory_array(c, self->count + 1, (size_t)self->width * sizeof(float));
    for (size_t i = 0; i < self->count && ctx_ok(c); i++) {
        int32_t token = self->tokens[i];
        if (token < 0 || token >= self->vocabulary)
            ctx_set_error(c, HP_ERROR_ARGUMENT, "%s has no row for the token %" PRId32, name,
                          token);
        read_row(self, token, row_of(self, i));
    }
    if (ctx_ok(c)) {
        self->other = row_of(self, self->count);
        mark_faded(self);
        mark_twins(self, tokenizer);
    }
    memory_free(c, self->rows);
}

bool unlearnt_mark(hp_ctx *c, const weight_files *weights, hp_module *model,
                   const hp_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                   bool *is_unlearnt) {
    const hp_module *layers[] = {token_rows_find_embedding(model), token_rows_find_head(model)};
    token_table self = {.c = c, .tokens = tokens, .count = count, .is_unlearnt = is_unlearnt};
    for (size_t i = 0; i < COUNT_OF(layers) && ctx_ok(c); i++)
        if (layers[i])
            mark_in_layer(&self, weights, layers[i], tokenizer);
    return ctx_ok(c);
}
