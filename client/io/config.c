/* Reads a JSON file of settings, such as config.json, and checks the type and range of each key. */
#include "io/config.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/files/json_plain.h"
#include "common/files/python_json.h"
#include "io/text_reader.h"

static bool check_size(hp_ctx *c, const input_file *file, int64_t limit) {
    return file->size <= limit ||
           CTX_FAIL(c, HP_ERROR_FILE, "%s has %s; the limit for such a file is %s", file->path,
                    phrase_bytes((double)file->size).text, phrase_bytes((double)limit).text);
}

static bool parse(hp_ctx *c, config *self, const text_reader *file) {
    failure why;
    /* As reals, integers beyond 64 bits are no error in keys that we never read. */
    self->root =
        python_json_parse(file->text, file->length, JSON_DECODE_INT_AS_REAL, self->path, &why);
    self->hash = XXH3_64bits(file->text, file->length);
    return file_check(c, self->root != NULL, &why) &&
           (json_is_object(self->root) ||
            CTX_FAIL(c, HP_ERROR_FILE, "%s must hold a JSON object", self->path));
}

bool config_open(hp_ctx *c, config *self, const char *path, int64_t limit) {
    *self = (config){.c = c, .path = path};
    text_reader file;
    bool opened = text_reader_open(c, &file, path) && check_size(c, &file.file, limit) &&
                  text_reader_fill_all(c, &file) && parse(c, self, &file);
    text_reader_close(c, &file);
    return opened;
}

bool config_open_if_there(hp_ctx *c, config *self, const char *path, int64_t limit) {
    *self = (config){.c = c, .path = path};
    return path_exists(path) ? config_open(c, self, path, limit) : ctx_ok(c);
}

void config_close(config *self) {
    json_decref(self->root);
}

static json_t *find(const config *self, const char *key) {
    json_t *value = json_object_get(self->root, key);
    return json_is_null(value) ? NULL : value;
}

bool config_has(const config *self, const char *key) {
    return find(self, key) != NULL;
}

bool config_is_set(const config *self, const char *key) {
    const json_t *value = find(self, key);
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

static void reject(const config *self, const char *key, const char *wanted) {
    const json_t *value = find(self, key);
    char *written = json_plain_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
    phrase found = json_is_number(value) ? phrase_format("%.15g", json_number_value(value))
                                         : phrase_format("%.60s", written ? written : "?");
    free(written);
    ctx_set_error(self->c, HP_ERROR_FILE, "%s: %s must be %s, not %s", self->path, key, wanted,
                  found.text);
}

config config_section(const config *self, const char *key) {
    json_t *value = find(self, key);
    if (value && !json_is_object(value))
        reject(self, key, "an object");
    return (config){.c = self->c, .path = self->path, .root = json_is_object(value) ? value : NULL};
}

size_t config_count(const config *self, const char *key) {
    const json_t *value = find(self, key);
    if (value && !json_is_array(value))
        reject(self, key, "a list");
    return json_array_size(value);
}

config config_item(const config *self, const char *key, size_t index) {
    json_t *value = json_array_get(find(self, key), index);
    if (!json_is_object(value))
        reject(self, key, "a list of objects");
    return (config){.c = self->c, .path = self->path, .root = json_is_object(value) ? value : NULL};
}

bool config_refuse(const config *self, const char *what, const char *name) {
    return CTX_FAIL(self->c, HP_ERROR_FILE, "%s: %s %s is not supported", self->path, what, name);
}

bool config_refuse_switch(const config *self, const char *key) {
    return config_switch(self, key, false) ? config_refuse(self, "the setting", key)
                                           : ctx_ok(self->c);
}

static bool is_within(const json_t *value, double minimum, double maximum) {
    return json_is_number(value) && json_number_value(value) >= minimum &&
           json_number_value(value) <= maximum;
}

int64_t config_integer(const config *self, const char *key, int64_t otherwise, int64_t minimum,
                       int64_t maximum) {
    const json_t *value = find(self, key);
    double number = json_number_value(value);
    if (is_within(value, (double)minimum, (double)maximum) && number == floor(number))
        return (int64_t)number;
    if (value)
        reject(self, key,
               phrase_format("a whole number from %" PRId64 " to %" PRId64, minimum, maximum).text);
    return otherwise;
}

double config_number(const config *self, const char *key, double otherwise, double minimum,
                     double maximum) {
    const json_t *value = find(self, key);
    if (is_within(value, minimum, maximum))
        return json_number_value(value);
    if (value)
        reject(self, key, phrase_format("a number from %g to %g", minimum, maximum).text);
    return otherwise;
}

bool config_switch(const config *self, const char *key, bool otherwise) {
    const json_t *value = find(self, key);
    if (json_is_boolean(value))
        return json_is_true(value);
    if (value)
        reject(self, key, "true or false");
    return otherwise;
}

const char *config_text(const config *self, const char *key, const char *otherwise) {
    const json_t *value = find(self, key);
    if (json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value))
        return json_string_value(value);
    if (value)
        reject(self, key, json_is_string(value) ? "free of NUL characters" : "a string");
    return otherwise;
}
