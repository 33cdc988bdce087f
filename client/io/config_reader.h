/* Reads a config, and keeps each value that it gives under its key. What it has kept is the
 * settings that were used, with their defaults filled in, however the file spells them. */
#pragma once

#include <jansson.h>

#include "io/config.h"

typedef struct hp_config {
    config file;
    json_t *used; /* an object of plain values and lists */
} config_reader;

/* As the getters of io/config.h. Dots in a key lead into sections. */
int64_t config_reader_integer(config_reader *self, const char *key, int64_t otherwise,
                              int64_t minimum, int64_t maximum);
double config_reader_number(config_reader *self, const char *key, double otherwise, double minimum,
                            double maximum);
bool config_reader_switch(config_reader *self, const char *key, bool otherwise);
const char *config_reader_text(config_reader *self, const char *key, const char *otherwise);
bool config_reader_is_set(const config_reader *self, const char *key);

/* Whether the file has the key as null, which for some settings is other than their default. */
bool config_reader_has_null(const config_reader *self, const char *key);

/* Keeps a value that the caller has worked out. It takes the reference, and NULL is an error for
 * lack of memory. */
void config_reader_keep(config_reader *self, const char *key, json_t *value);
