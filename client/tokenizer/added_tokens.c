/* Numbers added tokens, and matches them by binary search, as there may be tens of thousands. */
#include "tokenizer/added_tokens.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

void added_tokens_destroy(hp_ctx *c, added_tokens *self) {
    memory_free(c, self->items);
    json_decref(self->indices);
}

added_token *added_tokens_find(const added_tokens *self, const char *text) {
    const json_t *index = json_object_get(self->indices, text);
    return index ? &self->items[json_integer_value(index)] : NULL;
}

int32_t added_tokens_id_of(const added_tokens *self, const config *vocab, const char *text) {
    const added_token *found = added_tokens_find(self, text);
    return found ? found->id : (int32_t)config_integer(vocab, text, NO_TOKEN, 0, MOST_TOKENS - 1);
}

added_token *added_tokens_add(added_tokens *self, const config *vocab, const char *text) {
    hp_ctx *c = vocab->c;
    added_token *found = added_tokens_find(self, text);
    if (found || !*text)
        return found;
    int32_t id = added_tokens_id_of(self, vocab, text);
    added_token *items =
        memory_make_room(c, self->items, self->count, &self->capacity, sizeof *items);
    if (!items)
        return NULL;
    self->items = items;
    if (!self->indices)
        self->indices = json_object();
    if (json_object_set_new(self->indices, text, json_integer((json_int_t)self->count)) != 0) {
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the added tokens");
        return NULL;
    }
    if (id == NO_TOKEN)
        id = (int32_t)max_i64(self->next_id, (int64_t)json_object_size(vocab->root));
    self->next_id = (int32_t)max_i64(self->next_id, id + 1);
    const char *kept = json_object_iter_key(json_object_iter_at(self->indices, text));
    items[self->count] = (added_token){.text = {.bytes = kept, .length = strlen(kept)}, .id = id};
    return &items[self->count++];
}

added_token *added_tokens_read(added_tokens *self, const config *vocab, const config *entry) {
    if (!config_refuse_switch(entry, "lstrip") || !config_refuse_switch(entry, "rstrip") ||
        !config_refuse_switch(entry, "single_word"))
        return NULL;
    added_token *token = added_tokens_add(self, vocab, config_text(entry, "content", ""));
    if (token) {
        token->is_special = config_switch(entry, "special", false);
        token->is_normalized = config_switch(entry, "normalized", false);
    }
    return token;
}

static int compare_texts(const void *first, const void *second) {
    const added_token *a = first;
    const added_token *b = second;
    return strcmp(a->text.bytes, b->text.bytes);
}

bool added_matcher_init(hp_ctx *c, added_matcher *self, const added_tokens *tokens,
                        bool is_normalized) {
    *self = (added_matcher){.sorted = memory_array(c, tokens->count, sizeof *self->sorted)};
    if (!self->sorted)
        return false;
    for (size_t i = 0; i < tokens->count; i++) {
        if (tokens->items[i].is_normalized != is_normalized)
            continue;
        self->sorted[self->count++] = tokens->items[i];
        self->is_first_byte[(uint8_t)tokens->items[i].text.bytes[0]] = true;
    }
    qsort(self->sorted, self->count, sizeof *self->sorted, compare_texts);
    return true;
}

/* Among sorted tokens that share their first `depth` bytes, finds the first whose next byte is at
 * least `byte`. */
static const added_token *lower_bound(const added_token *first, const added_token *end,
                                      size_t depth, int byte) {
    while (first < end) {
        const added_token *middle = first + (end - first) / 2;
        if ((uint8_t)middle->text.bytes[depth] < byte)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

const added_token *added_matcher_match(const added_matcher *self, const char *text, size_t length) {
    const added_token *first = self->sorted;
    const added_token *end = first + self->count;
    const added_token *longest = NULL;
    for (size_t depth = 0; depth < length && text[depth] && first < end; depth++) {
        first = lower_bound(first, end, depth, (uint8_t)text[depth]);
        end = lower_bound(first, end, depth, (uint8_t)text[depth] + 1);
        if (first < end && first->text.length == depth + 1)
            longest = first;
    }
    return longest;
}
