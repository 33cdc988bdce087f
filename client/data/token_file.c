/* Writes and reads files of tokens. */
#include "data/token_file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

enum { FORMAT_VERSION = 2, CONVERTED_AT_ONCE = 4096 };

typedef struct token_writer {
    FILE *stream;
    token_file *made;
} token_writer;

static bool check_written(hp_ctx *c, const char *name, bool is_written) {
    return is_written ||
           CTX_FAIL(c, HP_ERROR_FILE, "cannot write the tokens to %s: %s; HP_CACHE_DIR moves them",
                    name, strerror(errno));
}

static bool write_tokens(hp_ctx *c, void *user, const corpus_piece *next) {
    const token_writer *self = user;
    const token_list *tokens = next->tokens;
    token_trailer *trailer = &self->made->trailer;
    if (next->kind != PIECE_OF_STREAM) {
        record_header header = {.prompt_length = (uint32_t)next->prompt_length,
                                .length = (uint32_t)tokens->count};
        fwrite(&header, sizeof header, 1, self->stream);
        trailer->prompts += next->kind == PIECE_PROMPT;
        trailer->texts += next->kind == PIECE_TEXT;
    }
    for (size_t i = 0; i < tokens->count; i++)
        for (int64_t byte = 0; byte < trailer->width; byte++)
            putc_unlocked(tokens->items[i] >> CHAR_BIT * byte, self->stream);
    trailer->tokens += (int64_t)tokens->count;
    return check_written(c, self->made->file.path, !ferror_unlocked(self->stream));
}

/* Gives what the trailer's hash should be. */
static bool hash_contents(token_file *self, int64_t bytes, uint64_t *hash, failure *why) {
    if (!input_hash(&self->file, 0, bytes, &self->tokens_hash, why))
        return false;
    *hash = XXH3_64bits_withSeed(&self->trailer, offsetof(token_trailer, hash), self->tokens_hash);
    return true;
}

static bool write_corpus(hp_ctx *c, token_writer *self, const corpus *source,
                         hp_tokenizer *tokenizer) {
    token_file *made = self->made;
    failure why;
    if (!corpus_tokenize(c, source, tokenizer, write_tokens, self) ||
        !check_written(c, made->file.path, fflush(self->stream) == 0) ||
        !file_check(c, hash_contents(made, ftello(self->stream), &made->trailer.hash, &why), &why))
        return false;
    fwrite(&made->trailer, sizeof made->trailer, 1, self->stream);
    return check_written(c, made->file.path, fflush(self->stream) == 0);
}

bool token_file_write(hp_ctx *c, token_file *self, int descriptor, const char *name,
                      const corpus *source, hp_tokenizer *tokenizer) {
    if (descriptor < 0)
        return check_written(c, name, false);
    *self = (token_file){
        .file = {.path = strdup(name), .descriptor = descriptor},
        .trailer = {.version = FORMAT_VERSION, .state_hash = source->state_hash, .width = 1}};
    if (!self->file.path) {
        close(descriptor);
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for a name");
    }
    while ((tokenizer->info.vocabulary - 1) >> CHAR_BIT * self->trailer.width > 0)
        self->trailer.width++;
    token_writer how = {.stream = fdopen(dup(descriptor), "w"), .made = self};
    if (!how.stream)
        return check_written(c, name, false);
    write_corpus(c, &how, source, tokenizer);
    fclose(how.stream);
    return ctx_ok(c);
}

bool token_file_reuse(token_file *self, const char *path, const corpus *source) {
    failure why;
    uint64_t hash;
    *self = (token_file){.was_cached = true};
    bool is_open = input_open(&self->file, path, &why);
    int64_t bytes = self->file.size - (int64_t)sizeof self->trailer;
    if (is_open && bytes >= 0 &&
        input_read(&self->file, bytes, &self->trailer, sizeof self->trailer, &why) &&
        self->trailer.version == FORMAT_VERSION && self->trailer.state_hash == source->state_hash &&
        hash_contents(self, bytes, &hash, &why) && hash == self->trailer.hash)
        return true;
    token_file_close(self);
    return false;
}

void token_file_close(token_file *self) {
    input_close(&self->file);
}

bool token_file_read(hp_ctx *c, const token_file *self, int64_t offset, int64_t count,
                     int64_t *tokens) {
    int64_t width = self->trailer.width;
    uint8_t bytes[CONVERTED_AT_ONCE * sizeof(int32_t)];
    for (int64_t done = 0; done < count; done += CONVERTED_AT_ONCE) {
        int64_t length = min_i64(count - done, CONVERTED_AT_ONCE);
        failure why;
        if (!input_read(&self->file, offset + done * width, bytes, (size_t)(length * width), &why))
            return file_check(c, false, &why);
        for (int64_t i = 0; i < length; i++) {
            tokens[done + i] = 0;
            for (int64_t byte = 0; byte < width; byte++)
                tokens[done + i] |= (int64_t)bytes[i * width + byte] << CHAR_BIT * byte;
        }
    }
    return true;
}
