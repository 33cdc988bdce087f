/* Appends to lists of token ids, in the context's memory. */
#include "tokenizer/token_list.h"

bool token_list_reserve(hp_ctx *c, token_list *self, size_t more) {
    while (!self->items || self->count + more > self->capacity) {
        int32_t *items =
            memory_make_room(c, self->items, self->capacity, &self->capacity, sizeof *items);
        if (!items)
            return false;
        self->items = items;
    }
    return true;
}

bool token_list_add(hp_ctx *c, token_list *self, const int32_t *tokens, size_t count) {
    if (!token_list_reserve(c, self, count))
        return false;
    for (size_t i = 0; i < count; i++)
        self->items[self->count++] = tokens[i];
    return true;
}

bool token_list_extend(hp_ctx *c, token_list *self, const token_list *more) {
    return token_list_add(c, self, more->items, more->count);
}
