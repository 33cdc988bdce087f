/* Cuts a file of tokens into samples. */
#include "data/sample_store.h"

#include <inttypes.h>

#include "data/token_cache.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    sample_store *self = object_pointer;
    token_file_close(&self->tokens);
    memory_free(c, self->spans);
}

static bool add_span(hp_ctx *c, sample_store *self, sample_span span) {
    sample_span *spans =
        memory_make_room(c, self->spans, (size_t)self->count, &self->capacity, sizeof *spans);
    if (!spans)
        return false;
    self->spans = spans;
    spans[self->count++] = span;
    self->info.longest = max_i64(self->info.longest, span.inputs);
    return true;
}

/* A text that is too long goes on in further samples. A completion cannot, without its prompt. */
static void add_record(hp_ctx *c, sample_store *self, int64_t offset, record_header header) {
    int64_t inputs = (int64_t)header.length - 1;
    int64_t first_target = max_i64(header.prompt_length, 1);
    if (first_target > min_i64(inputs, self->length)) {
        self->info.left_out++;
        return;
    }
    bool is_text = self->info.texts > 0;
    *(is_text ? &self->info.divided : &self->info.truncated) += inputs > self->length;
    for (int64_t at = 0; at < (is_text ? inputs : 1) && ctx_ok(c); at += self->length)
        add_span(c, self,
                 (sample_span){.offset = offset + at * self->tokens.trailer.width,
                               .inputs = (uint32_t)min_i64(inputs - at, self->length),
                               .first_target = (uint32_t)first_target});
}

static bool index_records(hp_ctx *c, sample_store *self, const char *names) {
    int64_t records = self->info.prompts + self->info.texts;
    self->capacity = (size_t)records;
    self->spans = memory_array(c, self->capacity, sizeof *self->spans);
    int64_t offset = 0;
    for (int64_t i = 0; i < records && ctx_ok(c); i++) {
        record_header header;
        failure why;
        if (!file_check(c, input_read(&self->tokens.file, offset, &header, sizeof header, &why),
                        &why))
            return false;
        offset += (int64_t)sizeof header;
        add_record(c, self, offset, header);
        offset += header.length * self->tokens.trailer.width;
    }
    if (!ctx_ok(c))
        return false;
    if (self->count == 0 && self->info.tokens == self->info.left_out)
        return CTX_FAIL(c, HP_ERROR_FILE, "every record in %s is empty", names);
    return self->count > 0 ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "every prompt in %s leaves no room for its completion in %" PRId64 " tokens",
                    names, self->length);
}

static bool cut_stream(hp_ctx *c, sample_store *self, const char *names) {
    int64_t tokens = self->info.tokens;
    int64_t inputs = max_i64(tokens - 1, 0);
    self->count = self->is_ragged ? divide_up(inputs, self->length) : inputs / self->length;
    self->info.longest = min_i64(inputs, self->length);
    return self->count > 0 ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s has %" PRId64 " tokens, too few for one sample of %" PRId64
                    " and the token after it",
                    names, tokens, self->is_ragged ? 1 : self->length);
}

static bool cut(hp_ctx *c, sample_store *self, int64_t length, const hp_dataset_options *options) {
    const token_trailer *trailer = &self->tokens.trailer;
    hp_dataset_info *info = &self->info;
    info->hash = self->tokens.tokens_hash;
    info->tokens = trailer->tokens;
    info->prompts = trailer->prompts;
    info->texts = trailer->texts;
    info->was_cached = self->tokens.was_cached;
    bool has_records = trailer->prompts + trailer->texts > 0;
    self->is_ragged = options->is_ragged || length == 0;
    self->length = length > 0 ? length : (has_records ? INT32_MAX : HP_DATASET_TEXT_LENGTH);
    if (length == 0 && options->max_length > 0)
        self->length = min_i64(self->length, options->max_length);
    const char *names = options->takes_held_out && *info->held_out_files ? info->held_out_files
                                                                         : info->training_files;
    return (has_records ? index_records : cut_stream)(c, self, names);
}

sample_store *sample_store_create(hp_ctx *c, const char *path, int64_t length,
                                  const hp_dataset_options *options) {
    sample_store *self = object_create(c, sizeof *self, finalize);
    hp_tokenizer *bytes = NULL;
    if (!options->tokenizer)
        hp_tokenizer_create(c, NULL, NULL, &bytes);
    corpus files = {0};
    if (self && ctx_ok(c) && corpus_list(c, &files, path, options, length > 0, &self->info) &&
        token_cache_fetch(c, &self->tokens, &files, bytes ? bytes : options->tokenizer))
        cut(c, self, length, options);
    corpus_destroy(c, &files);
    hp_tokenizer_destroy(c, bytes);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

sample_span sample_store_at(const sample_store *self, int64_t sample) {
    if (self->spans)
        return self->spans[sample];
    int64_t first = sample * self->length;
    return (sample_span){.offset = first * self->tokens.trailer.width,
                         .inputs = (uint32_t)min_i64(self->info.tokens - 1 - first, self->length),
                         .first_target = 1};
}

int64_t sample_store_length(hp_ctx *c, const sample_store *self, int64_t sample) {
    return ctx_ok(c) ? sample_store_at(self, sample).inputs : 0;
}

int64_t sample_store_read(hp_ctx *c, const sample_store *self, int64_t sample, int64_t *inputs,
                          int64_t *targets) {
    sample_span span = sample_store_at(self, sample);
    if (!token_file_read(c, &self->tokens, span.offset, span.inputs, inputs) ||
        !token_file_read(c, &self->tokens, span.offset + self->tokens.trailer.width, span.inputs,
                         targets))
        return 0;
    for (int64_t i = 0; i + 1 < span.first_target; i++)
        targets[i] = HP_IGNORED_TARGET;
    return span.inputs + 1 - span.first_target;
}
