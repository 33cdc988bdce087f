/* The inside of a tokenizer. */
#pragma once

#include "hp/tokenizer.h"
#include "io/bpe.h"
#include "io/splitter.h"

/* Added tokens are cut out of the text in two passes: before it is normalized, and after. */
typedef enum added_pass { BEFORE_NORMALIZING, AFTER_NORMALIZING, ADDED_PASSES } added_pass;

struct hp_tokenizer {
    object base;
    hp_tokenizer_info info;
    bpe model;
    char *letters; /* of all the spellings */
    splitter words;
    int normal_form; /* utf8proc's options, or 0 */
    token_list added[ADDED_PASSES];
    bool begins_added[ADDED_PASSES][BYTE_VALUES];
    size_t longest_added;
    token_list opening; /* what goes before a text */
    token_list closing;
};

/* Both fill in a tokenizer that is all zeros. */
bool tokenizer_read(hp_ctx *c, hp_tokenizer *self, const char *folder);
bool tokenizer_take_bytes(hp_ctx *c, hp_tokenizer *self);

/* Adds a text's own tokens. Unless the tokens are bytes, it has to be valid UTF-8. */
bool tokenizer_encode(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                      token_list *out);

/* For a text that goes on: a late place where it can be cut without changing its tokens, or 0. It
 * looks no further back than `earliest`. */
size_t tokenizer_find_cut(hp_ctx *c, hp_tokenizer *self, const char *text, size_t earliest,
                          size_t length);
