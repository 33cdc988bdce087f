/* Writes and reads files of tokens. */
#include "data/token_file.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "data/cache_scratch.h"
#include "template/chat.h"

enum { FORMAT_VERSION = 3, CONVERTED_AT_ONCE = 4096 };

/* Smaller data is tokenized in about the time that it takes to start. */
static const int64_t SMALLEST_LARGE = 4 * MIB;

bool token_file_is_large(const corpus *source) {
    return source->bytes >= SMALLEST_LARGE;
}

static uint64_t hash_template(const corpus_encoding *encoding) {
    return encoding->chat_template ? chat_template_info(encoding->chat_template)->hash : 0;
}

/* Gives what the trailer's hash should be, where `bytes` come before the trailer. */
static bool hash_contents(token_file *self, int64_t bytes, uint64_t *hash, failure *why) {
    int64_t body = self->trailer.body_bytes;
    uint64_t tail;
    if (!input_hash(&self->file, 0, body, &self->tokens_hash, why) ||
        !input_hash(&self->file, body, bytes - body, &tail, why))
        return false;
    *hash = XXH3_64bits_withSeed(&self->trailer, offsetof(token_trailer, hash),
                                 self->tokens_hash + tail);
    return true;
}

/* ---- Writing ---- */

typedef struct token_writer {
    token_file *made;
    FILE *stream;
    FILE *documents; /* their starts, until the body is whole */
    bool *is_used;   /* by a conversation, for each token of the vocabulary */
} token_writer;

static bool check_written(hp_ctx *c, const token_writer *self, bool is_written) {
    return cache_check_written(c, self->made->file.path, is_written);
}

static void write_header(const token_writer *self, const corpus_piece *next) {
    token_trailer *trailer = &self->made->trailer;
    record_header header = {.prompt_length = (uint32_t)next->prompt_length,
                            .length = (uint32_t)next->tokens->count};
    if (next->kind == PIECE_CONVERSATION)
        header.prompt_length = RECORD_HAS_SPANS | (uint32_t)next->span_count;
    fwrite(&header, sizeof header, 1, self->stream);
    for (size_t i = 0; i < next->span_count; i++)
        fwrite(&next->spans[i], sizeof *next->spans, 1, self->stream);
    trailer->prompts += next->kind == PIECE_PROMPT;
    trailer->texts += next->kind == PIECE_TEXT;
    trailer->conversations += next->kind == PIECE_CONVERSATION;
}

static bool write_piece(hp_ctx *c, void *user, const corpus_piece *next) {
    const token_writer *self = user;
    const token_list *tokens = next->tokens;
    token_trailer *trailer = &self->made->trailer;
    if (next->kind != PIECE_OF_STREAM) {
        write_header(self, next);
    } else if (next->begins) {
        fwrite(&trailer->tokens, sizeof trailer->tokens, 1, self->documents);
        trailer->documents++;
    }
    for (size_t i = 0; i < tokens->count; i++) {
        self->is_used[tokens->items[i]] |= next->kind == PIECE_CONVERSATION;
        for (int64_t byte = 0; byte < trailer->width; byte++)
            putc_unlocked(tokens->items[i] >> CHAR_BIT * byte, self->stream);
    }
    trailer->tokens += (int64_t)tokens->count;
    return check_written(c, self, !ferror(self->stream) && !ferror(self->documents));
}

static bool append_documents(hp_ctx *c, const token_writer *self) {
    char buffer[BUFSIZ];
    if (!check_written(c, self, fseeko(self->documents, 0, SEEK_SET) == 0))
        return false;
    while (!feof(self->documents) && !ferror(self->documents))
        fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, self->documents), self->stream);
    return check_written(c, self, !ferror(self->documents));
}

static bool append_added_tokens(hp_ctx *c, const token_writer *self,
                                const hp_tokenizer *tokenizer) {
    bool *is_added = memory_array(c, (size_t)tokenizer->info.vocabulary, sizeof *is_added);
    if (!is_added)
        return false;
    for (size_t i = 0; i < tokenizer->added.count; i++)
        is_added[tokenizer->added.items[i].id] =
            !tokenizer_is_blank(tokenizer, tokenizer->added.items[i].id);
    for (int32_t token = 0; token < tokenizer->info.vocabulary; token++)
        if (is_added[token] && self->is_used[token])
            self->made->trailer.added_tokens +=
                (int64_t)fwrite(&token, sizeof token, 1, self->stream);
    memory_free(c, is_added);
    return true;
}

static bool flush(hp_ctx *c, const token_writer *self) {
    return check_written(c, self, fflush(self->stream) == 0 && !ferror(self->stream));
}

static bool write_corpus(hp_ctx *c, token_writer *self, const corpus *source,
                         const corpus_encoding *encoding) {
    token_trailer *trailer = &self->made->trailer;
    if (!corpus_tokenize(c, source, encoding, write_piece, self, &trailer->totals))
        return false;
    trailer->body_bytes = ftello(self->stream);
    failure why;
    if (!append_documents(c, self) || !append_added_tokens(c, self, encoding->tokenizer) ||
        !flush(c, self) ||
        !file_check(c, hash_contents(self->made, ftello(self->stream), &trailer->hash, &why), &why))
        return false;
    fwrite(trailer, sizeof *trailer, 1, self->stream);
    return flush(c, self);
}

bool token_file_write(hp_ctx *c, token_file *self, int descriptor, const char *name,
                      const corpus *source, const corpus_encoding *encoding) {
    *self = (token_file){.file = {.path = strdup(name), .descriptor = descriptor},
                         .trailer = {.version = FORMAT_VERSION,
                                     .state_hash = source->state_hash,
                                     .template_hash = hash_template(encoding),
                                     .width = 1}};
    if (!self->file.path) {
        close(descriptor);
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for a name");
    }
    int64_t vocabulary = encoding->tokenizer->info.vocabulary;
    while ((vocabulary - 1) >> CHAR_BIT * self->trailer.width > 0)
        self->trailer.width++;
    token_writer writer = {.made = self,
                           .stream = fdopen(dup(descriptor), "w"),
                           .documents =
                               fdopen(cache_open_scratch(c, token_file_is_large(source)), "w+"),
                           .is_used = memory_array(c, (size_t)vocabulary, sizeof *writer.is_used)};
    if (writer.is_used && check_written(c, &writer, writer.stream && writer.documents))
        write_corpus(c, &writer, source, encoding);
    memory_free(c, writer.is_used);
    if (writer.documents)
        fclose(writer.documents);
    if (writer.stream)
        fclose(writer.stream);
    return ctx_ok(c);
}

/* ---- Reading ---- */

static bool is_current(const token_trailer *trailer, const corpus *source,
                       const corpus_encoding *encoding) {
    return trailer->version == FORMAT_VERSION && trailer->state_hash == source->state_hash &&
           (trailer->conversations == 0 || trailer->template_hash == hash_template(encoding));
}

bool token_file_reuse(token_file *self, const char *path, const corpus *source,
                      const corpus_encoding *encoding) {
    failure why;
    uint64_t hash;
    *self = (token_file){.was_cached = true};
    token_trailer *trailer = &self->trailer;
    bool is_open = input_open(&self->file, path, &why);
    int64_t bytes = self->file.size - (int64_t)sizeof *trailer;
    if (is_open && bytes >= 0 && input_read(&self->file, bytes, trailer, sizeof *trailer, &why) &&
        is_current(trailer, source, encoding) && trailer->body_bytes >= 0 &&
        trailer->body_bytes <= bytes && hash_contents(self, bytes, &hash, &why) &&
        hash == trailer->hash)
        return true;
    token_file_close(self);
    return false;
}

void token_file_close(token_file *self) {
    input_close(&self->file);
}

static bool read_bytes(hp_ctx *c, const token_file *self, int64_t offset, void *buffer,
                       size_t count) {
    failure why;
    return file_check(c, input_read(&self->file, offset, buffer, count, &why), &why);
}

/* Reads an array into new memory, or gives NULL. */
static void *read_array(hp_ctx *c, const token_file *self, int64_t offset, int64_t count,
                        size_t size) {
    void *items = memory_array(c, (size_t)count, size);
    if (items && read_bytes(c, self, offset, items, (size_t)count * size))
        return items;
    memory_free(c, items);
    return NULL;
}

bool token_file_read(hp_ctx *c, const token_file *self, int64_t offset, int64_t count,
                     int64_t *tokens) {
    int64_t width = self->trailer.width;
    uint8_t bytes[CONVERTED_AT_ONCE * sizeof(int32_t)];
    for (int64_t done = 0; done < count; done += CONVERTED_AT_ONCE) {
        int64_t length = min_i64(count - done, CONVERTED_AT_ONCE);
        if (!read_bytes(c, self, offset + done * width, bytes, (size_t)(length * width)))
            return false;
        for (int64_t i = 0; i < length; i++) {
            tokens[done + i] = 0;
            for (int64_t byte = 0; byte < width; byte++)
                tokens[done + i] |= (int64_t)bytes[i * width + byte] << CHAR_BIT * byte;
        }
    }
    return true;
}

bool token_file_next_record(hp_ctx *c, const token_file *self, int64_t *position,
                            stored_record *out) {
    /* The trailer follows the last record, so there is always as much to read as a span has. */
    struct {
        record_header header;
        hp_dataset_span first_span;
    } start;
    if (!read_bytes(c, self, *position, &start, sizeof start))
        return false;
    record_header header = start.header;
    *out = (stored_record){.length = header.length, .first_trained = header.prompt_length};
    if (header.prompt_length & RECORD_HAS_SPANS) {
        out->span_count = header.prompt_length - RECORD_HAS_SPANS;
        out->first_trained = out->span_count > 0 ? start.first_span.start : out->length;
    }
    out->offset =
        *position + (int64_t)sizeof header + out->span_count * (int64_t)sizeof(hp_dataset_span);
    *position = out->offset + out->length * self->trailer.width;
    return true;
}

hp_dataset_span *token_file_read_spans(hp_ctx *c, const token_file *self, stored_record record) {
    int64_t offset = record.offset - record.span_count * (int64_t)sizeof(hp_dataset_span);
    return read_array(c, self, offset, record.span_count, sizeof(hp_dataset_span));
}

static int64_t offset_of_document(const token_file *self, int64_t document) {
    return self->trailer.body_bytes + document * (int64_t)sizeof(int64_t);
}

int64_t token_file_document_start(hp_ctx *c, const token_file *self, int64_t document) {
    int64_t start;
    return read_bytes(c, self, offset_of_document(self, document), &start, sizeof start) ? start
                                                                                         : 0;
}

int32_t *token_file_read_added_tokens(hp_ctx *c, const token_file *self) {
    return read_array(c, self, offset_of_document(self, self->trailer.documents),
                      self->trailer.added_tokens, sizeof(int32_t));
}
