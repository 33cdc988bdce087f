/* A data set's tokens, as numbers of one width and then a trailer. Packed text is one run of
 * them. A record that is kept whole is a record_head, and then its tokens. */
#pragma once

#include "data/corpus.h"
#include "io/file.h"

typedef struct record_head {
    uint32_t prompt_length;
    uint32_t length;
} record_head;

typedef struct token_trailer {
    uint64_t version;
    uint64_t signature; /* of the corpus that it was made of */
    int64_t width;
    int64_t tokens;
    int64_t prompts;
    int64_t texts; /* records that are kept whole */
    uint64_t hash; /* of all that comes before this field */
} token_trailer;

/* All zeros is a closed one. */
typedef struct token_file {
    input_file file;
    token_trailer facts;
    uint64_t tokens_hash; /* of the numbers; checkpoints store it, so their form is fixed */
    bool was_cached;
} token_file;

/* Tokenizes into an empty file, and takes over its descriptor, which may be that of a call that has
 * just failed. Close it in any case. */
bool token_file_write(hp_ctx *c, token_file *self, int descriptor, const char *name,
                      const corpus *source, hp_tokenizer *tokenizer);

/* Whether the file is whole, and was made of the corpus as that is now. It makes no error. */
bool token_file_reuse(token_file *self, const char *path, const corpus *source);

void token_file_close(token_file *self);

/* Reads `count` tokens from a position in bytes. */
bool token_file_read(hp_ctx *c, const token_file *self, int64_t offset, int64_t count,
                     int64_t *tokens);

/* Gives the tokens of a corpus: from this user's cache, or newly made and then perhaps put there.
 * Close it in any case. */
bool token_cache_fetch(hp_ctx *c, token_file *out, const corpus *files, hp_tokenizer *tokenizer);
