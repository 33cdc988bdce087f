/* Added tokens: those that are cut out of a text whole, before the rest is split and merged. */
#pragma once

#include "io/config.h"
#include "tokenizer/bpe.h"

enum { MOST_TOKENS = 1 << 24 };

typedef struct added_token {
    spelling text; /* with a terminator */
    int32_t id;
    bool is_special;
    bool is_normalized; /* it is looked for after the text is normalized, not before */
} added_token;

/* All zeros is an empty set. */
typedef struct added_tokens {
    added_token *items;
    size_t count;
    size_t capacity;
    struct json_t *indices; /* into `items`, by text; its keys hold the tokens' texts */
    int32_t next_id;
} added_tokens;

void added_tokens_destroy(hp_ctx *c, added_tokens *self);

/* The added token with this text, or NULL. The pointer lasts until the next token is added. */
added_token *added_tokens_find(const added_tokens *self, const char *text);

/* The id of the added token with this text, or else of that entry of `vocab`; or NO_TOKEN. */
int32_t added_tokens_id_of(const added_tokens *self, const config *vocab, const char *text);

/* Adds a token, or finds it, and numbers it as `tokenizers` does: by `vocab` if that has its text,
 * and otherwise after all others. NULL for an empty text, and after an error. */
added_token *added_tokens_add(added_tokens *self, const config *vocab, const char *text);

/* As added_tokens_add, for a JSON object with a `content` and flags, which replace those that the
 * token had. */
added_token *added_tokens_read(added_tokens *self, const config *vocab, const config *entry);

/* Finds added tokens in a text. */
typedef struct added_matcher {
    added_token *sorted; /* for memory_free */
    size_t count;
    bool is_first_byte[BYTE_VALUES];
} added_matcher;

/* Sets a matcher up for those of `tokens` whose `is_normalized` is as given. `tokens` must outlast
 * it. */
bool added_matcher_init(hp_ctx *c, added_matcher *self, const added_tokens *tokens,
                        bool is_normalized);

/* The longest token that the text begins with, or NULL. */
const added_token *added_matcher_match(const added_matcher *self, const char *text, size_t length);
