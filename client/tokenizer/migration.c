/* Migration: what release 0.1.0 made of a tokenizer's files. None of this can change. */
#include "tokenizer/migration.h"

#include <jansson.h>
#include <xxhash.h>

#include "io/file.h"

void tokenizer_0_1_keep_written_ids(hp_tokenizer *self, const config *file) {
    for (size_t i = 0; i < config_count(file, "added_tokens"); i++) {
        config entry = config_item(file, "added_tokens", i);
        added_token *token = added_tokens_find(&self->added, config_text(&entry, "content", ""));
        if (token)
            token->id = (int32_t)config_integer(&entry, "id", 0, 0, MOST_TOKENS - 1);
    }
}

/* The end token that a file names: by its text, alone or as the `content` of an object; or by its
 * id, or the first of several. */
static int32_t read_end_token(const hp_tokenizer *self, const config *file) {
    const json_t *named = json_object_get(file->root, "eos_token");
    const char *text =
        json_string_value(json_is_object(named) ? json_object_get(named, "content") : named);
    const json_t *id = json_object_get(file->root, "eos_token_id");
    if (json_is_array(id))
        id = json_array_get(id, 0);
    if (text)
        return added_tokens_id_of(&self->added, text);
    double number = json_is_number(id) ? json_number_value(id) : NO_TOKEN;
    return number >= 0 && number < (double)self->info.vocabulary ? (int32_t)number : NO_TOKEN;
}

bool tokenizer_0_1_finish(hp_tokenizer *self, const config *file, const char *folder) {
    static const char *const NAMES[] = {"tokenizer_config.json", "special_tokens_map.json",
                                        "config.json"};
    int32_t end = NO_TOKEN;
    for (size_t i = 0; end == NO_TOKEN && i < COUNT_OF(NAMES); i++) {
        file_path path = path_in(folder, NAMES[i]);
        config other;
        if (config_open_if_there(file->c, &other, path.text, CONFIG_TABLE_LIMIT))
            end = read_end_token(self, &other);
        config_close(&other);
    }
    self->info.end_token = end;
    self->info.hash = XXH3_64bits_withSeed(&end, sizeof end, file->hash);
    return ctx_ok(file->c);
}
