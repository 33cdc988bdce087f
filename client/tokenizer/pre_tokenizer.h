/* Cuts text into the words that BPE takes, as the pre-tokenizer of a tokenizer.json says. */
#pragma once

#include "io/config.h"
#include "tokenizer/regex.h"

enum { SPLITTER_MAX_PATTERNS = 8 };

/* Each pattern in turn cuts what the one before it has left, around its matches. */
typedef struct splitter {
    regex patterns[SPLITTER_MAX_PATTERNS];
    int count;
    bool is_all_pcre2; /* migration: as in release 0.1.0 */
} splitter;

/* It must be all zeros before, but for `is_all_pcre2`. Destroy it whether or not that succeeds. */
bool splitter_read(splitter *self, const config *pre_tokenizer);
void splitter_destroy(splitter *self);

typedef bool word_visitor(hp_ctx *c, void *user, const char *word, size_t length);

/* The text has to be valid UTF-8. */
bool splitter_run(hp_ctx *c, const splitter *self, const char *text, size_t length,
                  word_visitor *visit, void *user);

/* Of the tables that tell letters from digits. */
phrase splitter_unicode_version(void);
