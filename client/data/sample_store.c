/* Cuts a file of tokens into samples, and reads them. */
#include "data/sample_store.h"

#include <inttypes.h>

#include "data/sample_index.h"
#include "data/token_cache.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    sample_store *self = object_pointer;
    token_file_close(&self->tokens);
    input_close(&self->index);
    memory_free(c, self->added_tokens);
}

bool sample_store_has_records(const sample_store *self) {
    return self->info.prompts + self->info.texts + self->info.conversations > 0;
}

static bool cut_records(hp_ctx *c, sample_store *self, const char *names) {
    const hp_dataset_info *info = &self->info;
    self->count = sample_index_write(c, &self->index, &self->tokens, self->length, &self->info);
    if (self->count > 0 || !ctx_ok(c))
        return ctx_ok(c);
    if (info->without_targets < info->left_out)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "every prompt in %s leaves no room for its completion in %" PRId64
                        " tokens",
                        names, self->length);
    if (info->conversations > 0)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "no conversation in %s has a turn of the role \"assistant\" to train on",
                        names);
    return CTX_FAIL(c, HP_ERROR_FILE, "every record in %s is empty", names);
}

static bool cut_stream(hp_ctx *c, sample_store *self, const char *names) {
    int64_t tokens = self->info.tokens;
    int64_t inputs = max_i64(tokens - 1, 0);
    self->count = self->is_ragged ? divide_up(inputs, self->length) : inputs / self->length;
    self->info.longest = min_i64(inputs, self->length);
    if (tokens == 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s is empty: it has 0 tokens", names);
    return self->count > 0 ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s has %" PRId64 " tokens, too few for one sample of %" PRId64
                    " and the token after it",
                    names, tokens, self->is_ragged ? 1 : self->length);
}

static bool describe(hp_ctx *c, sample_store *self) {
    const token_trailer *trailer = &self->tokens.trailer;
    hp_dataset_info *info = &self->info;
    self->added_tokens = token_file_read_added_tokens(c, &self->tokens);
    info->hash = self->tokens.tokens_hash;
    info->tokens = trailer->tokens;
    info->prompts = trailer->prompts;
    info->texts = trailer->texts;
    info->conversations = trailer->conversations;
    info->documents = trailer->documents;
    info->empty_texts = trailer->totals.empty_texts;
    info->undated_hash = trailer->totals.undated_hash;
    info->was_cached = self->tokens.was_cached;
    info->added_tokens = self->added_tokens;
    info->added_token_count = trailer->added_tokens;
    return ctx_ok(c);
}

static bool cut(hp_ctx *c, sample_store *self, int64_t length, const hp_dataset_options *options) {
    const hp_dataset_info *info = &self->info;
    self->is_ragged = options->is_ragged || length == 0;
    self->length =
        length > 0 ? length : (sample_store_has_records(self) ? INT32_MAX : HP_DATASET_TEXT_LENGTH);
    if (length == 0 && options->max_length > 0)
        self->length = min_i64(self->length, options->max_length);
    const char *names = options->takes_held_out && *info->held_out_files ? info->held_out_files
                                                                         : info->training_files;
    return (sample_store_has_records(self) ? cut_records : cut_stream)(c, self, names);
}

sample_store *sample_store_create(hp_ctx *c, const char *path, int64_t length,
                                  const hp_dataset_options *options) {
    sample_store *self = object_create(c, sizeof *self, finalize);
    corpus_encoding encoding = corpus_encoding_of(options);
    hp_tokenizer *bytes = NULL;
    if (!encoding.tokenizer && hp_tokenizer_create(c, NULL, NULL, &bytes) == HP_OK)
        encoding.tokenizer = bytes;
    corpus files = {0};
    if (self && encoding.tokenizer &&
        corpus_list(c, &files, path, options, length > 0, &self->info) &&
        token_cache_fetch(c, &self->tokens, &files, &encoding) && describe(c, self))
        cut(c, self, length, options);
    corpus_destroy(c, &files);
    hp_tokenizer_destroy(c, bytes);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

static bool locate(hp_ctx *c, const sample_store *self, int64_t sample, stored_record *out) {
    if (sample_store_has_records(self))
        return sample_index_read(c, &self->index, sample, out);
    int64_t first = sample * self->length;
    *out = (stored_record){.offset = first * self->tokens.trailer.width,
                           .length = min_i64(self->info.tokens - first, self->length + 1),
                           .first_trained = 1};
    return ctx_ok(c);
}

int64_t sample_store_length(hp_ctx *c, const sample_store *self, int64_t sample) {
    stored_record found;
    return locate(c, self, sample, &found) ? found.length - 1 : 0;
}

/* Ignores the targets outside the spans, and gives how many are left. Target i is token i + 1. */
static int64_t keep_spans(int64_t *targets, int64_t count, const hp_dataset_span *spans,
                          int64_t span_count) {
    int64_t kept = 0;
    int64_t next = 0;
    for (int64_t token = 1; token <= count; token++) {
        while (next < span_count && spans[next].end <= token)
            next++;
        if (next < span_count && spans[next].start <= token)
            kept++;
        else
            targets[token - 1] = HP_IGNORED_TARGET;
    }
    return kept;
}

int64_t sample_store_read(hp_ctx *c, const sample_store *self, int64_t sample, int64_t *inputs,
                          int64_t *targets) {
    const token_file *file = &self->tokens;
    stored_record found;
    if (!locate(c, self, sample, &found))
        return 0;
    int64_t count = found.length - 1;
    if (!token_file_read(c, file, found.offset, count, inputs) ||
        !token_file_read(c, file, found.offset + file->trailer.width, count, targets))
        return 0;
    if (found.span_count == 0)
        return keep_spans(targets, count,
                          &(hp_dataset_span){.start = found.first_trained, .end = found.length}, 1);
    hp_dataset_span *spans = token_file_read_spans(c, file, found);
    int64_t kept = spans ? keep_spans(targets, count, spans, found.span_count) : 0;
    memory_free(c, spans);
    return kept;
}

/* The first document that begins after a token, or the number of documents. */
static int64_t find_document_after(hp_ctx *c, const token_file *file, int64_t token) {
    int64_t low = 0;
    int64_t high = file->trailer.documents;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (token_file_document_start(c, file, middle) <= token)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void sample_store_read_positions(hp_ctx *c, const sample_store *self, int64_t sample,
                                 int64_t *positions) {
    const token_file *file = &self->tokens;
    int64_t count = sample_store_length(c, self, sample);
    int64_t first = sample_store_has_records(self) ? 0 : sample * self->length;
    int64_t next = find_document_after(c, file, first);
    for (int64_t at = 0; at < count; next++) {
        int64_t end = count;
        if (next < file->trailer.documents)
            end = min_i64(token_file_document_start(c, file, next) - first, count);
        for (int64_t position = 0; at < end; position++)
            positions[at++] = position;
    }
}
