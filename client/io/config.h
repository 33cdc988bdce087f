/* Settings from a JSON file. Each getter gives its default for a key that is missing or null, and
 * also after an error, which names the file and the key. */
#pragma once

#include "runtime/context.h"

typedef struct config {
    hp_ctx *c;
    const char *path;
    struct json_t *root;
    uint64_t hash; /* of the file's text; 0 in a section */
} config;

/* The most bytes of a file of settings, and of one that lists tokens or tensors. */
#define CONFIG_SETTINGS_LIMIT (4 * MIB)
#define CONFIG_TABLE_LIMIT (64 * MIB)

/* Reads JSON as Python does: of a key that comes twice the last counts. `path` must outlast it.
 * Close the config whether or not this succeeds. */
bool config_open(hp_ctx *c, config *self, const char *path, int64_t limit);

/* As config_open, but if there is no such file, every key is missing. */
bool config_open_if_there(hp_ctx *c, config *self, const char *path, int64_t limit);
void config_close(config *self);

/* The object under a key, which lasts as long as `self`. Without one, every key is missing. */
config config_section(const config *self, const char *key);

/* The length of the list under a key, and one of its objects as config_section gives it. */
size_t config_count(const config *self, const char *key);
config config_item(const config *self, const char *key, size_t index);

/* Records the error that `what` `name` is not supported, and returns false. */
bool config_refuse(const config *self, const char *what, const char *name);

/* Refuses a switch that is on. */
bool config_refuse_switch(const config *self, const char *key);

/* Whether the key is there, and not null. */
bool config_has(const config *self, const char *key);

/* Whether Python takes the value for true: it is not missing, null, false, zero or empty. */
bool config_is_set(const config *self, const char *key);

int64_t config_integer(const config *self, const char *key, int64_t otherwise, int64_t minimum,
                       int64_t maximum);
double config_number(const config *self, const char *key, double otherwise, double minimum,
                     double maximum);
bool config_switch(const config *self, const char *key, bool otherwise);

/* A string, which lasts until config_close. */
const char *config_text(const config *self, const char *key, const char *otherwise);
