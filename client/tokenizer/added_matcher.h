/* Finds added tokens in a text. */
#pragma once

#include "tokenizer/added_tokens.h"
#include "tokenizer/normalizer.h"

typedef struct added_matcher {
    struct added_pattern *sorted;
    size_t count;
    size_t longest; /* pattern, in bytes */
    bool is_first_byte[BYTE_VALUES];
    bool skips_special; /* special tokens in a text are taken as any other text */
} added_matcher;

/* Fills a matcher, which is all zeros but for `skips_special`: with the normalized tokens in the
 * form that `steps` give them, or if `steps` is NULL with the others. `tokens` must outlast it, and
 * get no more. Destroy it whether or not this succeeds. */
bool added_matcher_init(hp_ctx *c, added_matcher *self, const added_tokens *tokens,
                        const normalizer *steps);
void added_matcher_destroy(hp_ctx *c, added_matcher *self);

/* Goes through the added tokens in valid UTF-8. The last two fields begin as zeros. */
typedef struct added_search {
    const added_matcher *matcher;
    text_piece text;
    size_t from;  /* where the last token ends */
    size_t taken; /* where the white space ends that it strips */
} added_search;

typedef struct added_match {
    text_piece before;        /* the text since the last token, less what the two strip */
    const added_token *token; /* or NULL at the end of the text */
    text_span span;           /* of the token itself */
} added_match;

/* Finds the leftmost token, and of those the longest. */
added_match added_search_next(added_search *self);
