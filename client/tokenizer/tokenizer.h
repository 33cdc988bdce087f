/* The fields of a tokenizer, and encoding for the rest of the library. */
#pragma once

#include "hp/tokenizer.h"
#include "tokenizer/added_matcher.h"
#include "tokenizer/decoder.h"
#include "tokenizer/pre_tokenizer.h"

/* Added tokens are cut out of the text in two passes: before it is normalized, and after. */
typedef enum added_pass { BEFORE_NORMALIZING, AFTER_NORMALIZING, ADDED_PASSES } added_pass;

struct hp_tokenizer {
    object base;
    hp_tokenizer_info info;

    /* The steps, in the order in which a text meets them: */
    added_matcher matchers[ADDED_PASSES];
    normalizer normalizer;
    pre_tokenizer pre_tokenizer;
    bpe model;
    token_list prefix; /* what the post-processor puts before a text, such as BOS */
    token_list suffix; /* what it puts after a text */
    token_decoder decoder;

    added_tokens added;
    bool splits_special;  /* special tokens in a text are taken as any other text */
    bool has_class_steps; /* tokenizer_config.json has replaced the normalizer and pre-tokenizer */
    int32_t usable_count; /* the model has no embedding for the tokens from this one on */
    int32_t begin_token;  /* the bos_token, even if no text gets it; or NO_TOKEN */
    token_list stop_tokens; /* at which generate() stops */
};

/* Whether tokens are made of bytes, and not of characters as SentencePiece's are. */
static inline bool tokenizer_is_over_bytes(const hp_tokenizer *self) {
    return self->info.takes_bytes || self->model.is_byte_level;
}

/* Whether a file of this name in a model's folder belongs to its tokenizer. */
bool tokenizer_owns_file(const char *name);

/* Fails, and names the token, unless the model has an embedding for each of `tokens`. */
bool tokenizer_check_usable(hp_ctx *c, const hp_tokenizer *self, const int32_t *tokens,
                            size_t count);

/* Appends a text's tokens, without the prefix and suffix. Unless the tokens are bytes, the text has
 * to be valid UTF-8. */
bool tokenizer_encode(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                      token_list *out);

/* As tokenizer_encode, for a piece that need not begin a text. */
bool tokenizer_encode_piece(hp_ctx *c, hp_tokenizer *self, text_piece text, token_list *out);

/* Where the steps put a space: nowhere, before a text, or also after each added token. */
prepend_scheme tokenizer_prepend_scheme(const hp_tokenizer *self);

/* Whether a token spells only spaces, tabs and line ends, as many of Gemma's added tokens do. */
bool tokenizer_is_blank(const hp_tokenizer *self, int32_t token);
