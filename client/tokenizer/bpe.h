/* Byte-pair encoding (BPE), the model of a tokenizer.json: it turns a word into tokens. */
#pragma once

#include "tokenizer/merges.h"

/* A word begins as its units: its bytes if the model is byte-level, and otherwise its characters.
 */
typedef struct bpe {
    bpe_vocabulary vocab;
    bpe_merges merges;
    bool is_byte_level;
    bool ignores_merges; /* a word that is a token needs no merges */

    int32_t of_byte[BYTE_VALUES];  /* the token of a unit of one byte, or NO_TOKEN */
    int32_t fallback[BYTE_VALUES]; /* for the bytes of a unit without a token; or NO_TOKEN */
    int32_t unknown; /* for a unit without either, which is dropped if this is NO_TOKEN */
    bool fuses_unknown;

    struct cached_word *cache;
    size_t cache_mask;

    /* Scratch space for the word that is being encoded: */
    text_buffer written;
    struct bpe_symbol *symbols;
    uint64_t *queue;
    size_t capacity;
} bpe;

/* Refuses a file whose model is of another type. */
bool bpe_check_type(const tokenizer_file *file);

/* Reads the file's model into `self`, which is all zeros. Destroy it whether or not this succeeds.
 */
bool bpe_read(bpe *self, const tokenizer_file *file, bool is_byte_level);
void bpe_destroy(hp_ctx *c, bpe *self);

/* Appends the tokens of one word, which is valid UTF-8. */
bool bpe_encode(hp_ctx *c, bpe *self, const char *word, size_t length, token_list *out);
