/* Cuts text into the words that BPE takes, as the pre-tokenizer of a tokenizer.json says. */
#pragma once

#include "io/config.h"

enum { SPLITTER_MAX_PATTERNS = 8 };

/* Each pattern in turn cuts what the one before it has left, around its matches. */
typedef struct splitter {
    struct pcre2_real_code_8 *patterns[SPLITTER_MAX_PATTERNS];
    int count;
    struct pcre2_real_match_data_8 *match;
} splitter;

/* It must be all zeros before. Destroy it whether or not that succeeds. */
bool splitter_read(splitter *self, const config *pre_tokenizer);
void splitter_destroy(splitter *self);

typedef bool word_visitor(hp_ctx *c, void *user, const char *word, size_t length);

/* The text has to be valid UTF-8. */
bool splitter_run(hp_ctx *c, const splitter *self, const char *text, size_t length,
                  word_visitor *visit, void *user);

/* Of the tables that tell letters from digits. */
phrase splitter_unicode_version(void);
