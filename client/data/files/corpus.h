/* A corpus: the files that a data set is read from. */
#pragma once

#include <jansson.h>

#include "data/files/splits.h"
#include "hp/data.h"
#include "runtime/context.h"

/* All zeros is an empty corpus. */
typedef struct corpus {
    corpus_file *files; /* those that are read */
    size_t count;
    size_t capacity;
    size_t roots;       /* how many paths were given */
    json_t *validating; /* a set of identities, by which the listing excludes files */
    int64_t bytes;
    bool packs_texts;   /* "text" records are joined into one run of tokens, as text files are */
    bool as_in_0_1;     /* migration: the files are chosen and read as release 0.1.0 did it */
    uint64_t name_hash; /* of the paths that were given, and of how they are read */
    /* Of `name_hash` and the files' own: all that decides the tokens, but for the tokenizer. */
    uint64_t state_hash;
} corpus;

/* Finds the files that `path` and the options ask for, in order, and names them in `info`. Destroy
 * the corpus in any case. */
bool corpus_list(hp_ctx *c, corpus *self, const char *path, const hp_dataset_options *options,
                 bool packs_texts, hp_dataset_info *info);
void corpus_destroy(hp_ctx *c, corpus *self);
