/* The inside of a tokenizer. */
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
    char *letters; /* of all the spellings */
    splitter words;
    bool normalizes; /* to NFC */
    added_tokens added;
    added_matcher matchers[ADDED_PASSES];
    bool splits_special; /* special tokens in a text are taken as any other text */
    size_t longest_added;
    int32_t usable_count;   /* the model has no embedding for the tokens from this one on */
    token_list stop_tokens; /* at which generate() stops */
    token_list opening;     /* what goes before a text */
    token_list closing;
};

/* Both fill in a tokenizer that is all zeros. */
bool tokenizer_read(hp_ctx *c, hp_tokenizer *self, const char *folder,
                    const hp_tokenizer_options *options);
bool tokenizer_take_bytes(hp_ctx *c, hp_tokenizer *self);

/* Whether a file of this name in a model's folder belongs to its tokenizer. */
bool tokenizer_owns_file(const char *name);

/* Fails, and names the token, unless the model has an embedding for each of these. */
bool tokenizer_check_usable(hp_ctx *c, const hp_tokenizer *self, const int32_t *tokens,
                            size_t count);

/* Adds a text's own tokens. Unless the tokens are bytes, it has to be valid UTF-8. */
bool tokenizer_encode(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                      token_list *out);

/* For a text that goes on: a late place where it can be cut without changing its tokens, or 0. It
 * looks no further back than `earliest`. */
size_t tokenizer_find_cut(hp_ctx *c, hp_tokenizer *self, const char *text, size_t earliest,
                          size_t length);
