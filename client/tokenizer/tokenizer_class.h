/* The tokenizer classes of `transformers` 5 that do not take tokenizer.json as it is. */
#pragma once

#include "tokenizer/tokenizer.h"

/* The roles that every class knows, in the order in which their tokens are added. */
typedef enum token_role {
    ROLE_BOS,
    ROLE_EOS,
    ROLE_UNK,
    ROLE_SEP,
    ROLE_PAD,
    ROLE_CLS,
    ROLE_MASK,
    ROLE_COUNT
} token_role;

/* Such a class makes special every token that has a role. */
typedef struct tokenizer_class {
    const char *name;
    const char *defaults[ROLE_COUNT]; /* the tokens of roles that the files do not name, or NULL */
    bool resets_all; /* also the extra tokens become special, and all lose their other flags */
    bool refuses_prefix_space; /* add_prefix_space would go to ByteLevel */
    bool sets_prefix_space;    /* it goes to Metaspace, and a byte-level file has no such class */
} tokenizer_class;

/* The class that AutoTokenizer chooses by config.json and tokenizer_config.json, or NULL for one
 * that takes tokenizer.json as it is. */
const tokenizer_class *tokenizer_class_find(const config *model, const config *settings);

/* Applies the `add_prefix_space` and `legacy` of tokenizer_config.json to the tokenizer's steps, or
 * refuses them. `self` may be NULL. */
bool tokenizer_class_apply(const tokenizer_class *self, const config *settings,
                           hp_tokenizer *tokenizer);
