/* Unicode's Normalization Form C. */
#pragma once

#include "runtime/context.h"

/* The normal form of valid UTF-8, for memory_free, with its length in `*normal_length` and a
 * terminator; or NULL after an error. */
char *nfc_normalize(hp_ctx *c, const char *text, size_t length, size_t *normal_length);
