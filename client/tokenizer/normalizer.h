/* The normalizer of a tokenizer.json, which rewrites text before it is split. */
#pragma once

#include "tokenizer/regex.h"
#include "tokenizer/text_buffer.h"

enum { NORMALIZER_MAX_STEPS = 8 };

typedef enum normalizer_type {
    NORMALIZER_NFC,
    NORMALIZER_PREPEND,
    NORMALIZER_REPLACE
} normalizer_type;

typedef struct normalizer_step {
    normalizer_type type;
    regex pattern; /* what is replaced */
    char *content; /* what is prepended, or put in the pattern's place */
} normalizer_step;

/* All zeros leaves text as it is. */
typedef struct normalizer {
    normalizer_step steps[NORMALIZER_MAX_STEPS];
    int count;
} normalizer;

/* Adds the steps of tokenizer.json's `normalizer`. Clear them whether or not this succeeds. */
bool normalizer_read(normalizer *self, const config *section);

/* Frees and removes all steps. */
void normalizer_clear(hp_ctx *c, normalizer *self);

/* Whether a step puts something before each piece. */
bool normalizer_prepends(const normalizer *self);

/* Changes `text`, which is valid UTF-8, to its normal form. `*memory` gets what holds that, for
 * memory_free also after an error; it is NULL if no step has made a copy. */
bool normalizer_apply(hp_ctx *c, const normalizer *self, text_piece *text, char **memory);
