/* Reads chat templates from the files in which `transformers` keeps them. */
#include "template/sources.h"

#include <fnmatch.h>
#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "hp/chat.h"
#include "io/config.h"
#include "io/text_reader.h"
#include "template/chatml.h"

#define KEY "chat_template"

static const char *const NAMES[TEMPLATE_USES] = {"default", "tool_use"};

static bool check_size(hp_ctx *c, int64_t bytes, const char *origin) {
    return bytes <= TEMPLATE_MOST_BYTES ||
           CTX_FAIL(c, HP_ERROR_FILE, "%s: the chat template has %s; the limit is %s", origin,
                    phrase_bytes((double)bytes).text, phrase_bytes(TEMPLATE_MOST_BYTES).text);
}

/* Keeps a template, in place of an earlier one. */
static bool keep(hp_ctx *c, template_source *self, const char *text, const char *origin) {
    memory_free(c, self->text);
    memory_free(c, self->origin);
    self->text = memory_copy_text(c, text);
    self->origin = memory_copy_text(c, origin);
    return ctx_ok(c) && check_size(c, (int64_t)strlen(text), origin);
}

static bool check_no_nul(hp_ctx *c, const text_reader *file, const char *path) {
    return strlen(file->text) == file->length ||
           CTX_FAIL(c, HP_ERROR_FILE, "%s has a NUL character, so it is no text file", path);
}

static bool read_jinja(hp_ctx *c, template_source *self, const char *path) {
    text_reader file;
    bool is_read = text_reader_open(c, &file, path) && check_size(c, file.file.size, path) &&
                   text_reader_fill_all(c, &file) &&
                   text_reader_check_utf8(c, &file, file.length) && check_no_nul(c, &file, path) &&
                   keep(c, self, file.text, path);
    text_reader_close(c, &file);
    return is_read;
}

static void keep_named(const config *file, template_sources *self, const char *name,
                       const char *text) {
    for (template_use use = 0; use < TEMPLATE_USES; use++)
        if (text && strcmp(name, NAMES[use]) == 0)
            keep(file->c, &self->of[use], text,
                 path_format("%s (chat template \"%s\")", file->path, name).text);
}

/* The key holds a template, a list of named ones, or an object of them. */
static bool read_json(hp_ctx *c, template_sources *self, const char *path) {
    config file;
    config_open(c, &file, path, CONFIG_TABLE_LIMIT);
    const json_t *found = json_object_get(file.root, KEY);
    if (json_is_array(found)) {
        for (size_t i = 0; i < json_array_size(found); i++) {
            config item = config_item(&file, KEY, i);
            keep_named(&file, self, config_text(&item, "name", ""),
                       config_text(&item, "template", NULL));
        }
    } else if (json_is_object(found)) {
        config all = config_section(&file, KEY);
        for (template_use use = 0; use < TEMPLATE_USES; use++)
            keep_named(&file, self, NAMES[use], config_text(&all, NAMES[use], NULL));
    } else if (*config_text(&file, KEY, "")) {
        keep(c, &self->of[TEMPLATE_DEFAULT], config_text(&file, KEY, ""),
             path_format("%s (chat template)", path).text);
    }
    config_close(&file);
    return ctx_ok(c);
}

static bool has_any(const template_sources *self) {
    return self->of[TEMPLATE_DEFAULT].text || self->of[TEMPLATE_TOOL_USE].text;
}

bool template_sources_read_folder(hp_ctx *c, template_sources *self, const char *folder) {
    static const char *const OWN_FILES[TEMPLATE_USES] = {
        "chat_template.jinja", "additional_chat_templates/tool_use.jinja"};
    static const char *const SETTINGS[] = {"tokenizer_config.json", "chat_template.json"};
    for (template_use use = 0; use < TEMPLATE_USES && ctx_ok(c); use++) {
        file_path path = path_in(folder, OWN_FILES[use]);
        if (path_exists(path.text))
            read_jinja(c, &self->of[use], path.text);
    }
    for (size_t i = 0; i < COUNT_OF(SETTINGS) && ctx_ok(c) && !has_any(self); i++) {
        file_path path = path_in(folder, SETTINGS[i]);
        if (path_exists(path.text))
            read_json(c, self, path.text);
    }
    return ctx_ok(c);
}

bool template_sources_read_named(hp_ctx *c, template_sources *self, const char *source) {
    template_source *usual = &self->of[TEMPLATE_DEFAULT];
    if (strcasecmp(source, HP_CHAT_TEMPLATE_CHATML) == 0)
        return keep(c, usual, CHATML_TEMPLATE, "the built-in ChatML");
    if (strcasecmp(source, HP_CHAT_TEMPLATE_CHATML_EOS) == 0)
        return keep(c, usual, CHATML_EOS_TEMPLATE, "the built-in ChatML");
    if (!path_exists(source))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "there is no chat template %s; name a file, a model's folder or %s", source,
                        HP_CHAT_TEMPLATE_CHATML);
    if (path_is_folder(source))
        return template_sources_read_folder(c, self, source);
    return fnmatch("*.json", source, FNM_CASEFOLD) == 0 ? read_json(c, self, source)
                                                        : read_jinja(c, usual, source);
}

void template_sources_free(hp_ctx *c, template_sources *self) {
    for (template_use use = 0; use < TEMPLATE_USES; use++) {
        memory_free(c, self->of[use].text);
        memory_free(c, self->of[use].origin);
    }
}
