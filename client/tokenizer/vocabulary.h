/* The vocab of a tokenizer.json: the text of each token as the file writes it, and its id. */
#pragma once

#include "tokenizer/token_list.h"
#include "tokenizer/tokenizer_file.h"

enum { BYTE_VALUES = 256, MOST_TOKENS = 1 << 24 };

/* A token's text, or the bytes that it stands for. */
typedef struct spelling {
    const char *bytes;
    size_t length;
} spelling;

typedef struct vocabulary_entry {
    uint32_t start; /* of its text */
    uint32_t length;
    int32_t id;
} vocabulary_entry;

/* All zeros is an empty one, in which nothing may be looked up. */
typedef struct bpe_vocabulary {
    vocabulary_entry *entries;
    size_t count;
    int32_t id_limit; /* one more than the highest id */
    size_t longest;   /* text, in bytes */
    text_buffer texts;
    uint32_t *slots; /* a hash table of 1 + the index of an entry, or 0 */
    size_t mask;
} bpe_vocabulary;

/* Reads the vocab into `self`, which is all zeros. Destroy it whether or not this succeeds. */
bool vocabulary_read(bpe_vocabulary *self, const tokenizer_file *file);
void vocabulary_destroy(hp_ctx *c, bpe_vocabulary *self);

/* The id of the token with this text, or NO_TOKEN. */
int32_t vocabulary_find(const bpe_vocabulary *self, const char *text, size_t length);

static inline spelling vocabulary_text(const bpe_vocabulary *self, size_t index) {
    const vocabulary_entry *entry = &self->entries[index];
    return (spelling){.bytes = self->texts.bytes + entry->start, .length = entry->length};
}

/* The byte that a text such as "<0x0A>" names for byte fallback, or -1. */
int vocabulary_parse_byte(spelling text);
