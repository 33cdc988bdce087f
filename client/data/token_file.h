/* A token file: a data set's tokens, as numbers of one width and then a trailer. Packed text is one
 * run of them. A record that is kept whole is a record_header, and then its tokens. */
#pragma once

#include "data/corpus_reader.h"
#include "io/file.h"

typedef struct record_header {
    uint32_t prompt_length;
    uint32_t length;
} record_header;

typedef struct token_trailer {
    uint64_t version;
    uint64_t state_hash; /* of the corpus that it was made of */
    int64_t width;       /* the bytes of one token */
    int64_t tokens;
    int64_t prompts;
    int64_t texts; /* records that are kept whole */
    uint64_t hash; /* of all that comes before this field */
} token_trailer;

/* All zeros is a closed token file. */
typedef struct token_file {
    input_file file;
    token_trailer trailer;
    uint64_t tokens_hash; /* of the numbers; checkpoints store it, so their form is fixed */
    bool was_cached;
} token_file;

/* Tokenizes into an empty file, and takes over its descriptor, which may be that of a call that has
 * just failed. Close it in any case. */
bool token_file_write(hp_ctx *c, token_file *self, int descriptor, const char *name,
                      const corpus *source, hp_tokenizer *tokenizer);

/* Opens a file if it is whole, and was made of the corpus as that is now. It records no error. */
bool token_file_reuse(token_file *self, const char *path, const corpus *source);

void token_file_close(token_file *self);

/* Reads `count` tokens from a position in bytes. */
bool token_file_read(hp_ctx *c, const token_file *self, int64_t offset, int64_t count,
                     int64_t *tokens);
