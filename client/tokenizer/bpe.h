/* Byte-pair encoding of one word. */
#pragma once

#include "runtime/context.h"

enum { BYTE_VALUES = 256, NO_TOKEN = -1 };

/* All zeros is an empty one. */
typedef struct token_list {
    int32_t *items;
    size_t count;
    size_t capacity;
} token_list;

/* Makes room for `more`. */
bool token_list_reserve(hp_ctx *c, token_list *self, size_t more);
bool token_list_add(hp_ctx *c, token_list *self, const int32_t *tokens, size_t count);

typedef struct spelling {
    const char *bytes;
    size_t length;
} spelling;

/* Both tables are hashed, and have `mask` + 1 slots. */
typedef struct bpe {
    spelling *spellings; /* of each token; their bytes are the caller's */
    int32_t token_count;
    int32_t *words;
    struct merge *merges;
    size_t mask;

    int32_t of_byte[BYTE_VALUES];
    int32_t unknown; /* stands for a byte without a token, which is dropped if this is NO_TOKEN */
    bool fuses_unknown;
    bool takes_whole_words; /* a word that is a token needs no merges */

    /* For the word at hand: */
    struct symbol *symbols;
    uint64_t *queue;
    size_t capacity;
} bpe;

/* Destroy it whether or not that succeeds. */
bool bpe_init(hp_ctx *c, bpe *self, int32_t token_count, size_t merge_count);
void bpe_destroy(hp_ctx *c, bpe *self);

/* Once the token has its spelling. */
void bpe_add_word(bpe *self, int32_t token);

/* A lower rank merges first. */
void bpe_add_merge(bpe *self, int32_t left, int32_t right, int32_t merged, int32_t rank);

bool bpe_encode(hp_ctx *c, bpe *self, const char *word, size_t length, token_list *out);
