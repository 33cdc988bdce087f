/* The pre-tokenizer of a tokenizer.json, which splits text into the words that BPE takes. */
#pragma once

#include "io/config.h"
#include "tokenizer/regex.h"

enum { PRE_TOKENIZER_MAX_PATTERNS = 8 };

/* The pattern that the ByteLevel pre-tokenizer implies. */
#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* The pattern of Llama 3 and of Qwen2, which differ in how many digits a word has. */
#define CL100K_PATTERN(digits)                                           \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* Each pattern in turn cuts what the one before it has left, around its matches. */
typedef struct pre_tokenizer {
    regex patterns[PRE_TOKENIZER_MAX_PATTERNS];
    char *texts[PRE_TOKENIZER_MAX_PATTERNS]; /* of the patterns; NULL for a literal */
    int count;
    bool is_all_pcre2; /* migration: as in release 0.1.0 */
} pre_tokenizer;

/* Reads tokenizer.json's `pre_tokenizer` into `self`, which is all zeros but for `is_all_pcre2`.
 * Destroy it whether or not this succeeds. */
bool pre_tokenizer_read(pre_tokenizer *self, const config *section);
void pre_tokenizer_destroy(hp_ctx *c, pre_tokenizer *self);

typedef bool word_visitor(hp_ctx *c, void *user, const char *word, size_t length);

/* Calls `visit` with each word of a text, which has to be valid UTF-8. */
bool pre_tokenizer_split(hp_ctx *c, const pre_tokenizer *self, const char *text, size_t length,
                         word_visitor *visit, void *user);
