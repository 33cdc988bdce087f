/* A growing list of token ids. */
#pragma once

#include "runtime/context.h"

enum { NO_TOKEN = -1 };

/* All zeros is an empty list. `items` is for memory_free. */
typedef struct token_list {
    int32_t *items;
    size_t count;
    size_t capacity;
} token_list;

/* Makes room for `more` tokens after the last. */
bool token_list_reserve(hp_ctx *c, token_list *self, size_t more);

/* Appends `count` tokens. */
bool token_list_add(hp_ctx *c, token_list *self, const int32_t *tokens, size_t count);

/* Appends the tokens of another list. */
bool token_list_extend(hp_ctx *c, token_list *self, const token_list *more);
