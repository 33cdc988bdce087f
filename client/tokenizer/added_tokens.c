/* Reads added tokens, and numbers them. */
#include "tokenizer/added_tokens.h"

#include <jansson.h>
#include <string.h>

void added_tokens_destroy(hp_ctx *c, added_tokens *self) {
    memory_free(c, self->items);
    json_decref(self->indices);
}

added_token *added_tokens_find(const added_tokens *self, const char *text) {
    const json_t *index = json_object_get(self->indices, text);
    return index ? &self->items[json_integer_value(index)] : NULL;
}

int32_t added_tokens_id_of(const added_tokens *self, const char *text) {
    const added_token *found = added_tokens_find(self, text);
    return found ? found->id : vocabulary_find(self->vocab, text, strlen(text));
}

int32_t added_tokens_next_id(const added_tokens *self) {
    return (int32_t)max_i64(self->next_id, (int64_t)self->vocab->count);
}

added_token *added_tokens_add(hp_ctx *c, added_tokens *self, const char *text) {
    added_token *found = added_tokens_find(self, text);
    if (found || !*text)
        return found;
    int32_t id = added_tokens_id_of(self, text);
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
        id = added_tokens_next_id(self);
    self->next_id = (int32_t)max_i64(self->next_id, id + 1);
    const char *kept = json_object_iter_key(json_object_iter_at(self->indices, text));
    items[self->count] = (added_token){.text = {.bytes = kept, .length = strlen(kept)}, .id = id};
    return &items[self->count++];
}

added_token *added_tokens_read(added_tokens *self, const config *entry) {
    if (!config_refuse_switch(entry, "single_word"))
        return NULL;
    added_token *token = added_tokens_add(entry->c, self, config_text(entry, "content", ""));
    if (token) {
        token->is_special = config_switch(entry, "special", false);
        token->is_normalized = config_switch(entry, "normalized", false);
        token->strips_left = config_switch(entry, "lstrip", false);
        token->strips_right = config_switch(entry, "rstrip", false);
    }
    return token;
}

bool added_tokens_read_file(added_tokens *self, const config *file) {
    int64_t limit = self->vocab->id_limit;
    for (size_t i = 0; i < config_count(file, "added_tokens") && ctx_ok(file->c); i++) {
        config entry = config_item(file, "added_tokens", i);
        if (!config_has(&entry, "id"))
            return CTX_FAIL(file->c, HP_ERROR_FILE, "%s: a token has no id", file->path);
        int64_t written = config_integer(&entry, "id", 0, 0, MOST_TOKENS - 1);
        if (written > limit) /* Hugging Face would number it anew */
            config_refuse(&entry, "a gap in the ids before", config_text(&entry, "content", ""));
        limit = max_i64(limit, written + 1);
        added_tokens_read(self, &entry);
    }
    return ctx_ok(file->c);
}
