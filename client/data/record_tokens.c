/* Tokenizes a record. */
#include <string.h>

#include "data/record.h"

static bool add_all(hp_ctx *c, token_list *self, const token_list *more) {
    return token_list_add(c, self, more->items, more->count);
}

bool record_drop_doubled_opening(const hp_tokenizer *tokenizer, token_list *tokens) {
    size_t opening = tokenizer->opening.count;
    if (opening == 0 || tokens->count <= opening || tokens->items[opening] != tokens->items[0])
        return false;
    tokens->count -= opening;
    memmove(tokens->items, tokens->items + opening, tokens->count * sizeof *tokens->items);
    return true;
}

bool record_add_closing(hp_ctx *c, const hp_tokenizer *tokenizer, token_list *tokens) {
    const token_list *closing = &tokenizer->closing;
    bool is_closed = closing->count == 0 ||
                     (tokens->count >= closing->count &&
                      memcmp(tokens->items + tokens->count - closing->count, closing->items,
                             closing->count * sizeof *closing->items) == 0);
    return is_closed || add_all(c, tokens, closing);
}

/* Returns whether the text has the begin token itself, and so needs none of the tokenizer's. */
static bool encode_opened(hp_ctx *c, hp_tokenizer *tokenizer, record_part text, token_list *out) {
    return add_all(c, out, &tokenizer->opening) &&
           tokenizer_encode(c, tokenizer, text.bytes, text.length, out) &&
           record_drop_doubled_opening(tokenizer, out);
}

/* A token may span the prompt's end, as " yes" does after "Answer: ". It trains. */
static size_t count_prompt_tokens(hp_ctx *c, hp_tokenizer *tokenizer, record_part prompt,
                                  const token_list *joined) {
    token_list alone = {0};
    encode_opened(c, tokenizer, prompt, &alone);
    size_t count = 0;
    while (count < alone.count && count < joined->count &&
           alone.items[count] == joined->items[count])
        count++;
    memory_free(c, alone.items);
    return count;
}

bool record_encode(hp_ctx *c, hp_tokenizer *tokenizer, const record *self, token_list *out,
                   size_t *prompt_length) {
    size_t length = self->prompt.length + self->text.length;
    char *joined = memory_allocate(c, length + 1);
    if (!joined)
        return false;
    if (self->prompt.bytes)
        memcpy(joined, self->prompt.bytes, self->prompt.length);
    memcpy(joined + self->prompt.length, self->text.bytes, self->text.length);
    bool is_marked =
        encode_opened(c, tokenizer, (record_part){.bytes = joined, .length = length}, out);
    memory_free(c, joined);

    *prompt_length = self->prompt.bytes ? count_prompt_tokens(c, tokenizer, self->prompt, out) : 0;
    int32_t end = (int32_t)tokenizer->info.end_token;
    if (out->count == *prompt_length || out->items[out->count - 1] != end)
        token_list_add(c, out, &end, 1);
    return ctx_ok(c) && (is_marked || record_add_closing(c, tokenizer, out));
}
