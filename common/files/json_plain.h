/* jansson's functions for text with real numbers, in the C locale. jansson makes up for a decimal
 * separator of one byte; with a longer one it writes what is no JSON, and aborts as it reads. */
#pragma once

#include <jansson.h>

#include "common/text/text.h"

/* json_loadb in the C locale. */
static inline json_t *json_plain_loadb(const char *text, size_t length, size_t flags,
                                       json_error_t *problem) {
    locale_t own = text_use_c_locale();
    json_t *root = json_loadb(text, length, flags, problem);
    uselocale(own);
    return root;
}

/* json_dumps in the C locale. */
static inline char *json_plain_dumps(const json_t *root, size_t flags) {
    locale_t own = text_use_c_locale();
    char *text = json_dumps(root, flags);
    uselocale(own);
    return text;
}

/* json_dumpb in the C locale. */
static inline size_t json_plain_dumpb(const json_t *root, char *buffer, size_t size, size_t flags) {
    locale_t own = text_use_c_locale();
    size_t length = json_dumpb(root, buffer, size, flags);
    uselocale(own);
    return length;
}
