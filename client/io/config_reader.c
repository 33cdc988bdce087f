/* The getters of a config that also keep what they give. */
#include "io/config_reader.h"

#include <string.h>

/* Gives the section that the part of *key before its last dot names, and leaves the rest there. */
static config descend(const config_reader *self, const char **key) {
    config section = self->file;
    for (const char *dot; (dot = strchr(*key, '.')); *key = dot + 1)
        section = config_section(&section, phrase_format("%.*s", (int)(dot - *key), *key).text);
    return section;
}

void config_reader_keep(config_reader *self, const char *key, json_t *value) {
    if (json_object_set_new(self->used, key, value) != 0)
        ctx_set_error(self->file.c, HP_ERROR_MEMORY, "out of memory for the settings of %s",
                      self->file.path);
}

int64_t config_reader_integer(config_reader *self, const char *key, int64_t otherwise,
                              int64_t minimum, int64_t maximum) {
    const char *last = key;
    config section = descend(self, &last);
    int64_t value = config_integer(&section, last, otherwise, minimum, maximum);
    config_reader_keep(self, key, json_integer(value));
    return value;
}

double config_reader_number(config_reader *self, const char *key, double otherwise, double minimum,
                            double maximum) {
    const char *last = key;
    config section = descend(self, &last);
    double value = config_number(&section, last, otherwise, minimum, maximum);
    config_reader_keep(self, key, json_real(value));
    return value;
}

bool config_reader_switch(config_reader *self, const char *key, bool otherwise) {
    const char *last = key;
    config section = descend(self, &last);
    bool value = config_switch(&section, last, otherwise);
    config_reader_keep(self, key, json_boolean(value));
    return value;
}

const char *config_reader_text(config_reader *self, const char *key, const char *otherwise) {
    const char *last = key;
    config section = descend(self, &last);
    const char *value = config_text(&section, last, otherwise);
    config_reader_keep(self, key, value ? json_string(value) : json_null());
    return value;
}

bool config_reader_is_set(const config_reader *self, const char *key) {
    config section = descend(self, &key);
    return config_is_set(&section, key);
}

bool config_reader_has_null(const config_reader *self, const char *key) {
    config section = descend(self, &key);
    return json_is_null(json_object_get(section.root, key));
}
