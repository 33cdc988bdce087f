/* One example of a data set: what its JSON means, and its tokens. */
#pragma once

#include <jansson.h>

#include "tokenizer/tokenizer.h"

typedef struct record_part {
    const char *bytes;
    size_t length;
} record_part;

/* Both parts belong to what the record was read from. */
typedef struct record {
    record_part prompt; /* its bytes are NULL if there is none */
    record_part text;   /* what trains: the completion, or the whole text */
} record;

/* Whether a key or a column's name is one that data sets use for a part of an example. */
bool record_is_known_key(const char *key, size_t length);

/* False for a value that is no record, or has a key that would change its meaning. `complaint` then
 * completes a sentence whose subject is the record. */
bool record_read(json_t *value, record *out, failure *complaint);

/* After record_read: an unknown key that holds a sentence, or NULL. */
const char *record_find_unused_prose(json_t *value);

/* Puts into an empty list the tokens that TRL's SFTTrainer gives the record: those of its joined
 * text, with one begin token if the tokenizer adds it, and one end token, which the tokenizer must
 * have. `prompt_length` receives how many of them do not train. */
bool record_encode(hp_ctx *c, hp_tokenizer *tokenizer, const record *self, token_list *out,
                   size_t *prompt_length);

/* For the tokenizer's opening and then a text's own tokens: removes the opening if the text has it
 * already, and tells whether it did. */
bool record_drop_doubled_opening(const hp_tokenizer *tokenizer, token_list *tokens);

/* Adds the tokenizer's closing, unless the tokens end with it already. */
bool record_add_closing(hp_ctx *c, const hp_tokenizer *tokenizer, token_list *tokens);
