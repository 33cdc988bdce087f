/* Added tokens: those that are cut out of a text whole, before the rest is split and merged. */
#pragma once

#include "tokenizer/bpe.h"

typedef struct added_token {
    spelling text; /* with a terminator */
    int32_t id;
    bool is_special;
    bool is_normalized; /* its normal form is looked for, after the text is normalized */
    bool strips_left;   /* it takes the white space before it along */
    bool strips_right;  /* and that after it */
} added_token;

/* It is empty if all but `vocab` is zeros. */
typedef struct added_tokens {
    const bpe_vocabulary *vocab; /* of the model that they are added to */
    added_token *items;
    size_t count;
    size_t capacity;
    struct json_t *indices; /* into `items`, by text; its keys hold the tokens' texts */
    int32_t next_id;
} added_tokens;

void added_tokens_destroy(hp_ctx *c, added_tokens *self);

/* The added token with this text, or NULL. The pointer lasts until the next token is added. */
added_token *added_tokens_find(const added_tokens *self, const char *text);

/* The id of the added token with this text, or else of that entry of the vocab; or NO_TOKEN. */
int32_t added_tokens_id_of(const added_tokens *self, const char *text);

/* The id that the next token gets if the vocab lacks it. */
int32_t added_tokens_next_id(const added_tokens *self);

/* Adds a token, or finds it, and numbers it as `tokenizers` does: by the vocab if that has its
 * text, and otherwise after all others. NULL for an empty text, and after an error. */
added_token *added_tokens_add(hp_ctx *c, added_tokens *self, const char *text);

/* As added_tokens_add, for a JSON object with a `content` and flags, which replace those that the
 * token had. */
added_token *added_tokens_read(added_tokens *self, const config *entry);

/* Adds the `added_tokens` of tokenizer.json. */
bool added_tokens_read_file(added_tokens *self, const config *file);
