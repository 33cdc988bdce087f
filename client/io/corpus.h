/* The files of a data set, and their tokens. */
#pragma once

#include "io/tokenizer.h"

/* All zeros is an empty one. */
typedef struct corpus {
    char **paths;
    size_t count;
    size_t capacity;
    int64_t bytes;
    uint64_t signature; /* changes when a file does, as far as the file system tells */
} corpus;

/* Adds a file, or those at and below a folder in the order of their names. */
bool corpus_list(hp_ctx *c, corpus *self, const char *path);
void corpus_destroy(hp_ctx *c, corpus *self);

enum { NO_PROMPT = -1 };

/* Is given a prompt of `prompt_length` tokens with its completion; or, for NO_PROMPT, the next
 * tokens of the text. A corpus has only one of the two kinds. */
typedef bool token_sink(hp_ctx *c, void *user, const token_list *tokens, int64_t prompt_length);

bool corpus_tokenize(hp_ctx *c, const corpus *self, hp_tokenizer *tokenizer, token_sink *sink,
                     void *user);
