/* Byte-pair encoding (BPE): the vocabulary, the merges, and the encoding of one word. */
#pragma once

#include "tokenizer/token_list.h"

enum { BYTE_VALUES = 256 };

/* The bytes that a token stands for. */
typedef struct spelling {
    const char *bytes;
    size_t length;
} spelling;

/* A BPE model. `words` and `merges` are hash tables with `mask` + 1 slots. */
typedef struct bpe {
    spelling *spellings; /* of each token; their bytes are the caller's */
    int32_t token_count;
    int32_t *words;
    struct bpe_merge *merges;
    size_t mask;

    int32_t of_byte[BYTE_VALUES];
    int32_t unknown; /* stands for a byte without a token, which is dropped if this is NO_TOKEN */
    bool fuses_unknown;
    bool ignores_merges; /* a word that is a token needs no merges */

    /* Scratch space for the word that is being encoded: */
    struct bpe_symbol *symbols;
    uint64_t *queue;
    size_t capacity;
} bpe;

/* Allocates empty tables. Destroy the model whether or not this succeeds. */
bool bpe_init(hp_ctx *c, bpe *self, int32_t token_count, size_t merge_count);
void bpe_destroy(hp_ctx *c, bpe *self);

/* Enters a token, which has its spelling by now, in the table of words. */
void bpe_add_word(bpe *self, int32_t token);

/* Whether the token, which has a spelling, is in the table of words. */
bool bpe_is_word(const bpe *self, int32_t token);

/* Enters a merge of two tokens into a third. A lower rank merges first. */
void bpe_add_merge(bpe *self, int32_t left, int32_t right, int32_t merged, int32_t rank);

typedef struct bpe_pair {
    int32_t left;
    int32_t right;
    int32_t rank;
} bpe_pair;

/* The pairs that merge, in the order of their ranks, for memory_free. None after an error. */
bpe_pair *bpe_list_merges(hp_ctx *c, const bpe *self, size_t *count);

/* Appends the tokens of one word to `out`. */
bool bpe_encode(hp_ctx *c, bpe *self, const char *word, size_t length, token_list *out);
