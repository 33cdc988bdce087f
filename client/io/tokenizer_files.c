/* Builds a tokenizer from the files of a Hugging Face folder. */
#include <jansson.h>
#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

#include "io/file.h"
#include "io/vocabulary.h"

bool tokenizer_take_bytes(hp_ctx *c, hp_tokenizer *self) {
    self->info =
        (hp_tokenizer_info){.vocabulary = BYTE_VALUES, .end_token = '\n', .takes_bytes = true};
    self->letters = memory_allocate(c, BYTE_VALUES);
    if (!self->letters || !bpe_init(c, &self->model, BYTE_VALUES, 0))
        return false;
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        self->letters[byte] = (char)byte;
        self->model.spellings[byte] = (spelling){self->letters + byte, 1};
    }
    return true;
}

static bool read_normalizer(hp_tokenizer *self, const config *step) {
    size_t count = config_count(step, "normalizers");
    for (size_t i = 0; i < count; i++) {
        config inner = config_item(step, "normalizers", i);
        read_normalizer(self, &inner);
    }
    const char *type = config_text(step, "type", "Sequence");
    if (strcmp(type, "NFC") == 0)
        self->normal_form = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    else if (strcmp(type, "Sequence") != 0)
        config_refuse(step, "the normalizer", type);
    return ctx_ok(step->c);
}

static bool is_token(const hp_tokenizer *self, const json_t *id) {
    return json_is_number(id) && json_number_value(id) >= 0 &&
           json_number_value(id) < self->model.token_count;
}

static void read_template(hp_tokenizer *self, const config *step) {
    config all = config_section(step, "special_tokens");
    token_list *side = &self->opening;
    for (size_t i = 0; i < config_count(step, "single"); i++) {
        config item = config_item(step, "single", i);
        config special = config_section(&item, "SpecialToken");
        if (!special.root) {
            side = &self->closing;
            continue;
        }
        const char *name = config_text(&special, "id", "");
        const json_t *ids = json_object_get(config_section(&all, name).root, "ids");
        for (size_t k = 0; k == 0 || k < json_array_size(ids); k++) {
            const json_t *id = json_array_get(ids, k);
            if (is_token(self, id))
                token_list_add(step->c, side, &(int32_t){(int32_t)json_number_value(id)}, 1);
            else
                ctx_set_error(step->c, HP_ERROR_FILE, "%s: the post_processor's %s is no token",
                              step->path, name);
        }
    }
}

static bool read_post_processor(hp_tokenizer *self, const config *step) {
    size_t count = config_count(step, "processors");
    for (size_t i = 0; i < count; i++) {
        config inner = config_item(step, "processors", i);
        read_post_processor(self, &inner);
    }
    const char *type = config_text(step, "type", "Sequence");
    if (strcmp(type, "TemplateProcessing") == 0)
        read_template(self, step);
    else if (strcmp(type, "Sequence") != 0 && strcmp(type, "ByteLevel") != 0)
        config_refuse(step, "the post_processor", type);
    return ctx_ok(step->c);
}

/* By its text, alone or as the `content` of an object; or by its id, or the first of several. */
static int32_t read_end_token(const hp_tokenizer *self, const config *main, const config *file) {
    const json_t *named = json_object_get(file->root, "eos_token");
    const char *text =
        json_string_value(json_is_object(named) ? json_object_get(named, "content") : named);
    const json_t *id = json_object_get(file->root, "eos_token_id");
    if (json_is_array(id))
        id = json_array_get(id, 0);
    if (text)
        return vocabulary_find(self, main, text);
    return is_token(self, id) ? (int32_t)json_number_value(id) : NO_TOKEN;
}

static int32_t find_end_token(const hp_tokenizer *self, const config *main, const char *folder) {
    static const char *const NAMES[] = {"tokenizer_config.json", "special_tokens_map.json",
                                        "config.json"};
    int32_t token = NO_TOKEN;
    for (size_t i = 0; token == NO_TOKEN && i < COUNT_OF(NAMES); i++) {
        file_path path = path_in(folder, NAMES[i]);
        config file = {0};
        if (path_exists(path.text) && config_open(main->c, &file, path.text))
            token = read_end_token(self, main, &file);
        config_close(&file);
    }
    return token;
}

/* `transformers` would apply these on top of tokenizer.json. */
static bool check_no_overrides(const hp_tokenizer *self, const config *main, const char *folder) {
    file_path path = path_in(folder, "tokenizer_config.json");
    config file = {main->c};
    if (path_exists(path.text) && config_open(main->c, &file, path.text))
        config_refuse_switch(&file, "add_prefix_space");
    config all = config_section(&file, "added_tokens_decoder");
    for (void *at = json_object_iter(all.root); at; at = json_object_iter_next(all.root, at)) {
        config added = config_section(&all, json_object_iter_key(at));
        const char *text = config_text(&added, "content", "");
        if (vocabulary_find(self, main, text) == NO_TOKEN)
            ctx_set_error(main->c, HP_ERROR_FILE,
                          "%s adds the token %s, which tokenizer.json lacks; write both again with "
                          "AutoTokenizer's save_pretrained",
                          path.text, text);
    }
    config_close(&file);
    return ctx_ok(main->c);
}

static bool read_parts(hp_tokenizer *self, const config *file, const char *folder) {
    config normalizer = config_section(file, "normalizer");
    config pre_tokenizer = config_section(file, "pre_tokenizer");
    config post_processor = config_section(file, "post_processor");
    if (!vocabulary_read(self, file) || !read_normalizer(self, &normalizer) ||
        !splitter_read(&self->words, &pre_tokenizer) || !read_post_processor(self, &post_processor))
        return false;
    int32_t end = find_end_token(self, file, folder);
    self->info = (hp_tokenizer_info){.vocabulary = self->model.token_count,
                                     .end_token = end,
                                     .hash = XXH3_64bits_withSeed(&end, sizeof end, file->hash)};
    return ctx_ok(file->c) && check_no_overrides(self, file, folder);
}

static bool check_has_no_other(hp_ctx *c, const char *folder) {
    static const char *const OTHERS[] = {"vocab.json", "merges.txt", "tokenizer.model"};
    if (!path_is_folder(folder))
        return CTX_FAIL(c, HP_ERROR_FILE, "the tokenizer's folder %s does not exist", folder);
    for (size_t i = 0; i < COUNT_OF(OTHERS); i++)
        if (path_exists(path_in(folder, OTHERS[i]).text))
            return CTX_FAIL(c, HP_ERROR_FILE,
                            "%s has %s but no tokenizer.json; fetch that too, or write it with "
                            "AutoTokenizer's save_pretrained",
                            folder, OTHERS[i]);
    return true;
}

bool tokenizer_read(hp_ctx *c, hp_tokenizer *self, const char *folder) {
    file_path path = path_in(folder, "tokenizer.json");
    if (!path_exists(path.text))
        return check_has_no_other(c, folder) && tokenizer_take_bytes(c, self);
    config file;
    bool is_read = config_open(c, &file, path.text) && read_parts(self, &file, folder);
    config_close(&file);
    return is_read;
}
