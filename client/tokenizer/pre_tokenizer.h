/* The pre-tokenizer of a tokenizer.json, which splits text into the words that BPE takes. */
#pragma once

#include "tokenizer/regex.h"

enum { PRE_TOKENIZER_MAX_STEPS = 8 };

/* What SentencePiece writes for a space. */
#define METASPACE "\u2581"

/* The pattern that the ByteLevel pre-tokenizer implies. */
#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* The pattern of Llama 3 and of Qwen2, which differ in how many digits a word has. */
#define CL100K_PATTERN(digits)                                           \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* The pattern of Mistral's Tekken, which also splits where lower case turns to upper case. */
#define TEKKEN_PATTERN                                                                           \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+|" \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*|" \
    "\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* What becomes of a pattern's match. */
typedef enum split_behavior {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_BEHAVIORS
} split_behavior;

/* Which pieces Metaspace puts a space before, unless they begin with one. */
typedef enum prepend_scheme {
    PREPEND_NEVER,
    PREPEND_FIRST, /* the one at the start of the text */
    PREPEND_ALWAYS,
    PREPEND_SCHEMES
} prepend_scheme;

/* A Split, or a Metaspace, whose pattern is the literal that it writes for a space. */
typedef struct pre_tokenizer_step {
    regex pattern;
    bool splits; /* false only for a Metaspace */
    split_behavior behavior;
    bool is_inverted; /* the behavior is that of the text between the matches */
    bool is_metaspace;
    prepend_scheme scheme;
} pre_tokenizer_step;

/* Each step in turn splits what the one before it has left. All zeros leaves a text as one word. */
typedef struct pre_tokenizer {
    pre_tokenizer_step steps[PRE_TOKENIZER_MAX_STEPS];
    int count;
    bool is_byte_level; /* it ends with ByteLevel, whose alphabet is left to the model */
    bool is_all_pcre2;  /* migration: as in release 0.1.0 */
} pre_tokenizer;

/* Adds the steps of tokenizer.json's `pre_tokenizer`. Clear them whether or not this succeeds. */
bool pre_tokenizer_read(pre_tokenizer *self, const config *section);

/* Adds a Metaspace that does not split, as SentencePiece has it. An error names `file`. */
bool pre_tokenizer_add_metaspace(pre_tokenizer *self, const config *file, prepend_scheme scheme);

/* Frees and removes all steps. */
void pre_tokenizer_clear(pre_tokenizer *self);

/* Reads the scheme of a Metaspace, which may also be a decoder. */
prepend_scheme pre_tokenizer_read_scheme(const config *metaspace);

typedef bool word_visitor(hp_ctx *c, void *user, text_piece word);

/* Calls `visit` with each word of a text, which has to be valid UTF-8. */
bool pre_tokenizer_split(hp_ctx *c, const pre_tokenizer *self, text_piece text, word_visitor *visit,
                         void *user);
