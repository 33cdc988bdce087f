/* The merges of a tokenizer.json: which two tokens join into which third, and how early. */
#pragma once

#include "tokenizer/vocabulary.h"

typedef struct bpe_merge {
    int32_t left;
    int32_t right;
    int32_t merged;
    int32_t rank; /* from 1 on, and a lower one merges first; 0 in a free slot */
} bpe_merge;

typedef struct bpe_merges {
    bpe_merge *slots; /* a hash table, of which at most half is taken */
    size_t mask;
    /* A set of `mask` + 1 bytes, with a bit for the hash of each two characters that meet where a
     * merge joins its tokens. */
    uint8_t *seams;
} bpe_merges;

/* Reads the merges into `self`, which is all zeros. Destroy it whether or not this succeeds. */
bool merges_read(bpe_merges *self, const bpe_vocabulary *vocab, const tokenizer_file *file);
void merges_destroy(hp_ctx *c, bpe_merges *self);

/* The merge of two tokens, or NULL. */
const bpe_merge *merges_find(const bpe_merges *self, int32_t left, int32_t right);

/* Finds the next place after the character at `at` that no merge can join across, or `length`. It
 * may pass over some. The text is valid UTF-8. */
size_t merges_find_gap(const bpe_merges *self, const char *text, size_t length, size_t at);

/* The merges in the order of their ranks, for memory_free. None after an error. */
bpe_merge *merges_list(hp_ctx *c, const bpe_merges *self, size_t *count);
