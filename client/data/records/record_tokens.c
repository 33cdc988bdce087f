/* Tokenizes a record, and finds the token at which its loss begins. */
#include "data/records/record_tokens.h"

#include <string.h>

bool record_drop_doubled_prefix(const hp_tokenizer *tokenizer, token_list *tokens) {
    size_t prefix = tokenizer->prefix.count;
    if (prefix == 0 || tokens->count <= prefix || tokens->items[prefix] != tokens->items[0])
        return false;
    tokens->count -= prefix;
    memmove(tokens->items, tokens->items + prefix, tokens->count * sizeof *tokens->items);
    return true;
}

bool record_add_suffix(hp_ctx *c, const hp_tokenizer *tokenizer, token_list *tokens) {
    const token_list *suffix = &tokenizer->suffix;
    bool has_suffix =
        suffix->count == 0 || (tokens->count >= suffix->count &&
                               memcmp(tokens->items + tokens->count - suffix->count, suffix->items,
                                      suffix->count * sizeof *suffix->items) == 0);
    return has_suffix || token_list_extend(c, tokens, suffix);
}

/* Encodes a text after the prefix. Returns whether the text has the begin token itself, and so
 * needs none of the tokenizer's. */
static bool encode_with_prefix(hp_ctx *c, hp_tokenizer *tokenizer, record_part text,
                               token_list *out) {
    return token_list_extend(c, out, &tokenizer->prefix) &&
           tokenizer_encode(c, tokenizer, text.bytes, text.length, out) &&
           record_drop_doubled_prefix(tokenizer, out);
}

/* A token may span the prompt's end, as " yes" does after "Answer: ". It trains. */
static size_t count_prompt_tokens(hp_ctx *c, hp_tokenizer *tokenizer, record_part prompt,
                                  const token_list *joined) {
    token_list alone = {0};
    encode_with_prefix(c, tokenizer, prompt, &alone);
    size_t count = 0;
    while (count < alone.count && count < joined->count &&
           alone.items[count] == joined->items[count])
        count++;
    memory_free(c, alone.items);
    return count;
}

bool record_encode(hp_ctx *c, hp_tokenizer *tokenizer, const record *self, token_list *out,
                   size_t *prompt_length) {
    json_t *const *values = self->fields.values;
    bool is_pair = self->shape == SHAPE_PAIR;
    record_part prompt = record_part_of(is_pair ? values[FIELD_PROMPT] : NULL);
    record_part text = record_part_of(values[is_pair ? FIELD_COMPLETION : FIELD_TEXT]);
    size_t length = prompt.length + text.length;
    char *joined = memory_allocate(c, length + 1);
    if (!joined)
        return false;
    if (prompt.bytes)
        memcpy(joined, prompt.bytes, prompt.length);
    memcpy(joined + prompt.length, text.bytes, text.length);
    bool has_own_prefix =
        encode_with_prefix(c, tokenizer, (record_part){.bytes = joined, .length = length}, out);
    memory_free(c, joined);

    *prompt_length = prompt.bytes ? count_prompt_tokens(c, tokenizer, prompt, out) : 0;
    int32_t end = (int32_t)tokenizer->info.end_token;
    if (out->count == *prompt_length || out->items[out->count - 1] != end)
        token_list_add(c, out, &end, 1);
    return ctx_ok(c) && (has_own_prefix || record_add_suffix(c, tokenizer, out));
}
