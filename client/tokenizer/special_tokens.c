/* Adds the special tokens, following `transformers` 5 through tokenizer_config.json,
 * special_tokens_map.json and added_tokens.json. The order matters, since a token that is new takes
 * the next id. */
#include "tokenizer/special_tokens.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "io/file.h"
#include "tokenizer/tokenizer_class.h"

#define EXTRA "extra_special_tokens"

static const char *const ROLES[] = {
    [ROLE_BOS] = "bos_token",  [ROLE_EOS] = "eos_token", [ROLE_UNK] = "unk_token",
    [ROLE_SEP] = "sep_token",  [ROLE_PAD] = "pad_token", [ROLE_CLS] = "cls_token",
    [ROLE_MASK] = "mask_token"};

typedef struct special_token_files {
    hp_ctx *c;
    added_tokens *added;
    struct {
        file_path model, settings, map, listed;
    } paths;
    config model;    /* config.json */
    config settings; /* tokenizer_config.json */
    /* The next two files count only where the settings have no added_tokens_decoder: */
    config map;                   /* special_tokens_map.json, which overrides the settings */
    config listed;                /* added_tokens.json */
    const tokenizer_class *class; /* or NULL for one that takes tokenizer.json as it is */
    size_t file_count;            /* of the added tokens that tokenizer.json has */
    int32_t first_new_id;         /* after those of tokenizer.json and added_tokens_decoder */
} special_token_files;

/* A key of added_tokens_decoder or added_tokens.json, with the id that it has there. */
typedef struct numbered_key {
    const char *key;
    double id;
} numbered_key;

static int compare_ids(const void *first, const void *second) {
    const numbered_key *a = first;
    const numbered_key *b = second;
    return (a->id > b->id) - (a->id < b->id);
}

/* Sorts the keys of added_tokens_decoder, which are ids, or of added_tokens.json, which are texts.
 * The result is for memory_free; NULL after an error. */
static numbered_key *sort_by_id(const config *all) {
    numbered_key *keys = memory_array(all->c, json_object_size(all->root), sizeof *keys);
    if (!keys)
        return NULL;
    size_t count = 0;
    const char *key;
    const json_t *value;
    json_object_foreach (all->root, key, value) {
        keys[count] = (numbered_key){.key = key, .id = json_number_value(value)};
        if (json_is_object(value))
            text_to_number(key, &keys[count].id);
        count++;
    }
    qsort(keys, count, sizeof *keys, compare_ids);
    return keys;
}

static void add_decoder(const special_token_files *self) {
    config all = config_section(&self->settings, "added_tokens_decoder");
    numbered_key *keys = sort_by_id(&all);
    for (size_t i = 0; keys && i < json_object_size(all.root); i++) {
        config entry = config_section(&all, keys[i].key);
        added_token *token = added_tokens_read(self->added, &entry);
        if (token && !config_has(&entry, "normalized"))
            token->is_normalized = !token->is_special;
    }
    memory_free(all.c, keys);
}

static void add_listed(const special_token_files *self) {
    numbered_key *keys = sort_by_id(&self->listed);
    for (size_t i = 0; keys && i < json_object_size(self->listed.root); i++) {
        bool is_new = !added_tokens_find(self->added, keys[i].key);
        added_token *token = added_tokens_add(self->c, self->added, keys[i].key);
        if (token && is_new)
            token->is_normalized = true;
    }
    memory_free(self->listed.c, keys);
}

/* Makes special a token that has a role or is an extra one, where `transformers` does: one that
 * tokenizer.json or added_tokens_decoder has may keep its flags. Gives its id, or NO_TOKEN. */
static int32_t add_text(const special_token_files *self, const char *text, bool has_role) {
    bool is_new = !added_tokens_find(self->added, text);
    added_token *token = added_tokens_add(self->c, self->added, text);
    if (!token)
        return NO_TOKEN;
    bool is_only_listed = !token->is_special && token->id >= self->first_new_id;
    bool is_in_file = token < self->added->items + self->file_count;
    if (is_new || is_only_listed || (self->class && self->class->resets_all)) {
        *token = (added_token){.text = token->text, .id = token->id, .is_special = true};
    } else if (has_role && (self->class || !is_in_file)) {
        token->is_special = true;
    }
    return token->id;
}

/* Adds a special token. `value` is a text, or an object with a `content`; anything else is no
 * token. */
static int32_t add_special(const special_token_files *self, const config *file, json_t *value,
                           bool has_role) {
    config entry = {.c = file->c, .path = file->path, .root = value};
    if (json_is_string(value))
        return add_text(self, json_string_value(value), has_role);
    const char *text = config_text(&entry, "content", "");
    bool is_new = *text && !added_tokens_find(self->added, text);
    added_token *token = is_new ? added_tokens_read(self->added, &entry) : NULL;
    if (token)
        token->is_special = true;
    return add_text(self, text, has_role);
}

/* Adds the token that has a role, and gives its id or NO_TOKEN. A class's default that is not in
 * tokenizer.json takes an id, but the model has never seen it, so it does not get the role. */
static int32_t add_role(const special_token_files *self, token_role role) {
    const config *file =
        json_object_get(self->map.root, ROLES[role]) ? &self->map : &self->settings;
    json_t *value = json_object_get(file->root, ROLES[role]);
    if (value || !self->class || !self->class->defaults[role])
        return add_special(self, file, value, true);
    int32_t id = add_text(self, self->class->defaults[role], true);
    return id < self->first_new_id ? id : NO_TOKEN;
}

static bool is_usual_role(const char *key) {
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        if (strcmp(key, ROLES[i]) == 0)
            return true;
    return false;
}

/* Adds the roles of the model's own, such as image_token. For these the settings override the map.
 */
static void add_other_roles(const special_token_files *self, const config *file) {
    const char *key;
    json_t *value;
    json_object_foreach (file->root, key, value)
        if (fnmatch("*_token", key, 0) == 0 && !is_usual_role(key) &&
            (file == &self->settings || !config_has(&self->settings, key)))
            add_special(self, file, value, true);
    json_t *by_role = json_object_get(file->root, EXTRA);
    json_object_foreach (by_role, key, value)
        add_special(self, file, value, true);
}

static void add_list(const special_token_files *self, const config *file, const char *key) {
    const json_t *list = json_object_get(file->root, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        add_special(self, file, json_array_get(list, i), false);
}

/* The lists under EXTRA in the two files add up. Its older name stands in for it in the settings,
 * and otherwise counts only if there is no such list. */
static void add_extras(const special_token_files *self) {
    static const char OLDER[] = "additional_special_tokens";
    bool is_renamed = config_has(&self->settings, OLDER) && !config_is_set(&self->settings, EXTRA);
    const char *key = is_renamed ? OLDER : EXTRA;
    const json_t *in_map = json_object_get(self->map.root, EXTRA);
    if (json_is_array(in_map ? in_map : json_object_get(self->settings.root, key))) {
        add_list(self, &self->settings, key);
        add_list(self, &self->map, EXTRA);
    } else if (config_has(&self->map, OLDER)) {
        add_list(self, &self->map, OLDER);
    } else if (!is_renamed) {
        add_list(self, &self->settings, OLDER);
    }
}

/* Adds the tokens of all the files. Gives the end token, or NO_TOKEN. */
static int32_t add_all(special_token_files *self) {
    self->file_count = self->added->count;
    add_decoder(self);
    self->first_new_id = added_tokens_next_id(self->added);
    add_listed(self);
    for (token_role role = 0; role < ROLE_COUNT; role++)
        add_role(self, role);
    add_other_roles(self, &self->settings);
    add_other_roles(self, &self->map);
    add_extras(self);
    return add_role(self, ROLE_EOS);
}

const char *special_tokens_generation_file(const char *folder) {
    static const char OWN[] = "generation_config.json";
    return path_exists(path_in(folder, OWN).text) ? OWN : "config.json";
}

bool special_tokens_read_end_ids(const config *file, token_list *out) {
    const json_t *ids = json_object_get(file->root, "eos_token_id");
    for (size_t i = 0; i == 0 || i < json_array_size(ids); i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        if (json_is_number(id) && json_number_value(id) >= 0 && json_number_value(id) < MOST_TOKENS)
            token_list_add(file->c, out, &(int32_t){(int32_t)json_number_value(id)}, 1);
    }
    return ctx_ok(file->c);
}

/* The first eos_token_id of config.json, for a tokenizer that names no end token; or NO_TOKEN. */
static int32_t first_end_id(const special_token_files *self) {
    token_list ids = {0};
    special_tokens_read_end_ids(&self->model, &ids);
    int32_t first = ids.count > 0 && ids.items[0] < self->first_new_id ? ids.items[0] : NO_TOKEN;
    memory_free(self->model.c, ids.items);
    return first;
}

static bool check_supported(const special_token_files *self) {
    return !config_has(&self->settings, "fast_tokenizer_files") ||
           config_refuse(&self->settings, "the setting", "fast_tokenizer_files");
}

bool special_tokens_read_stop_tokens(hp_ctx *c, token_list *out, const char *folder) {
    config file;
    file_path path = path_in(folder, special_tokens_generation_file(folder));
    if (config_open_if_there(c, &file, path.text, CONFIG_SETTINGS_LIMIT))
        special_tokens_read_end_ids(&file, out);
    config_close(&file);
    return ctx_ok(c);
}

static void open_files(hp_ctx *c, special_token_files *self, const char *folder) {
    self->paths.model = path_in(folder, "config.json");
    self->paths.settings = path_in(folder, "tokenizer_config.json");
    self->paths.map = path_in(folder, "special_tokens_map.json");
    self->paths.listed = path_in(folder, "added_tokens.json");
    self->map = self->listed = (config){.c = c};
    config_open_if_there(c, &self->model, self->paths.model.text, CONFIG_SETTINGS_LIMIT);
    config_open_if_there(c, &self->settings, self->paths.settings.text, CONFIG_TABLE_LIMIT);
    if (!config_has(&self->settings, "added_tokens_decoder")) {
        config_open_if_there(c, &self->map, self->paths.map.text, CONFIG_TABLE_LIMIT);
        config_open_if_there(c, &self->listed, self->paths.listed.text, CONFIG_TABLE_LIMIT);
    }
    self->class = tokenizer_class_find(&self->model, &self->settings);
}

static void close_files(special_token_files *self) {
    config_close(&self->model);
    config_close(&self->settings);
    config_close(&self->map);
    config_close(&self->listed);
}

bool special_tokens_read(hp_ctx *c, hp_tokenizer *tokenizer, const char *folder) {
    special_token_files self = {.c = c, .added = &tokenizer->added};
    open_files(c, &self, folder);
    if (self.class && self.class->sets_prefix_space && tokenizer->model.is_byte_level)
        self.class = NULL;
    if (ctx_ok(c) && check_supported(&self) &&
        tokenizer_class_apply(self.class, &self.settings, tokenizer)) {
        int32_t end = add_all(&self);
        tokenizer->info.end_token = end == NO_TOKEN ? first_end_id(&self) : end;
        tokenizer->begin_token = add_role(&self, ROLE_BOS);
        tokenizer->splits_special = config_switch(&self.settings, "split_special_tokens", false);
    }
    close_files(&self);
    return ctx_ok(c) && special_tokens_read_stop_tokens(c, &tokenizer->stop_tokens, folder);
}

/* Sets the roles that are keys of `file`. A null takes a role away. */
static void read_roles(hp_ctx *c, json_t *roles, json_t *file) {
    const char *key;
    json_t *value;
    json_object_foreach (file, key, value) {
        json_t *text = json_is_object(value) ? json_object_get(value, "content") : value;
        if (json_is_null(value))
            json_object_del(roles, key);
        else if (fnmatch("*_token", key, 0) == 0 && json_is_string(text) &&
                 json_object_set(roles, key, text) != 0)
            ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the special tokens");
    }
}

static bool has_byte_level_file(hp_ctx *c, const char *folder) {
    file_path path = path_in(folder, "tokenizer.json");
    if (!path_exists(path.text))
        return false;
    tokenizer_file file;
    pre_tokenizer steps = {0};
    if (tokenizer_file_open(c, &file, path.text)) {
        config section = config_section(&file.settings, "pre_tokenizer");
        pre_tokenizer_read(&steps, &section);
    }
    bool is_byte_level = steps.is_byte_level;
    pre_tokenizer_clear(&steps);
    tokenizer_file_close(&file);
    return is_byte_level;
}

/* Whether the files leave a role to the class's default. */
static bool needs_default(const special_token_files *self) {
    for (token_role role = 0; self->class && role < ROLE_COUNT; role++)
        if (self->class->defaults[role] && !json_object_get(self->settings.root, ROLES[role]) &&
            !json_object_get(self->map.root, ROLES[role]))
            return true;
    return false;
}

json_t *special_tokens_read_roles(hp_ctx *c, const char *folder) {
    special_token_files self = {0};
    if (folder)
        open_files(c, &self, folder);
    if (needs_default(&self) && self.class->sets_prefix_space && has_byte_level_file(c, folder))
        self.class = NULL;
    json_t *roles = json_object();
    bool has_memory = roles != NULL;
    for (size_t i = 0; self.class && i < COUNT_OF(ROLES); i++)
        if (self.class->defaults[i])
            has_memory &=
                json_object_set_new(roles, ROLES[i], json_string(self.class->defaults[i])) == 0;
    if (!has_memory)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the special tokens");
    read_roles(c, roles, self.settings.root);
    read_roles(c, roles, json_object_get(self.settings.root, EXTRA));
    read_roles(c, roles, self.map.root);
    close_files(&self);
    return roles;
}
