/* Reads the safetensors files that the scripts in tests/parity/ write. */
#pragma once

#include <jansson.h>

#include "support/support.h"

typedef struct golden {
    json_t *header;
    char *file;
    const char *data;
} golden;

golden golden_open(const char *path);
void golden_close(golden *self);

/* The tensor of that name, or NULL if there is none. */
hp_tensor golden_tensor(const golden *self, const char *format, ...) PRINTF_LIKE(2, 3);
const char *golden_note(const golden *self, const char *key);
