/* The fields of a tokenizer, and encoding for the rest of the library. */
#pragma once

#include "hp/tokenizer.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/pre_tokenizer.h"

/* Added tokens are cut out of the text in two passes: before it is normalized, and after. */
typedef enum added_pass { BEFORE_NORMALIZING, AFTER_NORMALIZING, ADDED_PASSES } added_pass;

struct hp_tokenizer {
    object base;
    hp_tokenizer_info info;
    bpe model;
    char *token_bytes; /* the memory behind the model's spellings */
    pre_tokenizer pre_tokenizer;
    bool normalizes; /* to NFC */
    added_tokens added;
    added_matcher matchers[ADDED_PASSES];
    bool splits_special;    /* special tokens in a text are taken as any other text */
    size_t longest_added;   /* in bytes */
    int32_t usable_count;   /* the model has no embedding for the tokens from this one on */
    int32_t begin_token;    /* the bos_token, even if no text gets it; or NO_TOKEN */
    token_list stop_tokens; /* at which generate() stops */
    token_list prefix;      /* what the post-processor puts before a text, such as BOS */
    token_list suffix;      /* what it puts after a text */
};

/* Whether a file of this name in a model's folder belongs to its tokenizer. */
bool tokenizer_owns_file(const char *name);

/* Fails, and names the token, unless the model has an embedding for each of `tokens`. */
bool tokenizer_check_usable(hp_ctx *c, const hp_tokenizer *self, const int32_t *tokens,
                            size_t count);

/* Appends a text's tokens, without the prefix and suffix. Unless the tokens are bytes, the text has
 * to be valid UTF-8. */
bool tokenizer_encode(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                      token_list *out);

/* Finds a late position at which a text that goes on can be cut without changing its tokens, or 0.
 * It looks no further back than `earliest`. */
size_t tokenizer_find_cut(hp_ctx *c, hp_tokenizer *self, const char *text, size_t earliest,
                          size_t length);
