/* A token file: a data set's tokens, as numbers of one width.
 *
 *   body          packed text is one run of tokens. A record that is kept whole is a
 *                 record_header, a conversation's hp_dataset_spans, and its tokens
 *   documents     int64: the token at which each record or text file of packed text begins
 *   added tokens  int32: those that the conversations have
 *   token_trailer
 */
#pragma once

#include "data/corpus_reader.h"
#include "io/file.h"

/* Marks a conversation in a record_header. */
#define RECORD_HAS_SPANS (UINT32_C(1) << 31)

typedef struct record_header {
    uint32_t prompt_length; /* or RECORD_HAS_SPANS, plus their number */
    uint32_t length;
} record_header;

typedef struct token_trailer {
    uint64_t version;
    uint64_t state_hash;    /* of the corpus that it was made of */
    uint64_t template_hash; /* of the chat template, which matters only to conversations */
    int64_t width;          /* the bytes of one token */
    int64_t body_bytes;
    int64_t tokens;
    int64_t prompts;
    int64_t texts; /* records that are kept whole */
    int64_t conversations;
    int64_t documents;
    int64_t added_tokens;
    corpus_totals totals;
    uint64_t hash; /* of all that comes before this field */
} token_trailer;

/* All zeros is a closed token file. */
typedef struct token_file {
    input_file file;
    token_trailer trailer;
    uint64_t tokens_hash; /* of the body; checkpoints store it, so the body's form is fixed */
    bool was_cached;
} token_file;

/* Where a record lies in a token file, and which of its tokens train. */
typedef struct stored_record {
    int64_t offset; /* of its tokens, in bytes */
    int64_t length;
    int64_t first_trained; /* `length` if none does */
    int64_t span_count;    /* 0 unless it is a conversation; otherwise all the rest trains */
} stored_record;

/* Whether a corpus is so large that its tokens belong on the disk. */
bool token_file_is_large(const corpus *source);

/* Tokenizes into an empty file, and takes over its descriptor. Close it in any case. */
bool token_file_write(hp_ctx *c, token_file *self, int descriptor, const char *name,
                      const corpus *source, const corpus_encoding *encoding);

/* Opens a file if it is whole, and was made of the corpus as that is now. It records no error. */
bool token_file_reuse(token_file *self, const char *path, const corpus *source,
                      const corpus_encoding *encoding);

void token_file_close(token_file *self);

/* Reads `count` tokens from a position in bytes. */
bool token_file_read(hp_ctx *c, const token_file *self, int64_t offset, int64_t count,
                     int64_t *tokens);

/* Reads the header of the record at a position in bytes, and moves that to the next record. */
bool token_file_next_record(hp_ctx *c, const token_file *self, int64_t *position,
                            stored_record *out);

/* A conversation's spans, for memory_free. NULL after recording an error. */
hp_dataset_span *token_file_read_spans(hp_ctx *c, const token_file *self, stored_record record);

/* The token at which a document of packed text begins, or 0 after recording an error. */
int64_t token_file_document_start(hp_ctx *c, const token_file *self, int64_t document);

/* The added tokens in ascending order, for memory_free. NULL after recording an error. */
int32_t *token_file_read_added_tokens(hp_ctx *c, const token_file *self);
