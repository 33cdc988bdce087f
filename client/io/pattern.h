/* Regular expressions over UTF-8, with the meaning that Oniguruma gives them, as in `tokenizers`.
 */
#pragma once

#include "runtime/context.h"

enum { PATTERN_LONGEST = 16384 };

typedef enum pattern_syntax {
    PATTERN_LITERAL,
    PATTERN_ONIGURUMA,
    /* Several times as fast, and right only for a pattern that means the same to both. */
    PATTERN_PCRE2
} pattern_syntax;

/* It has the fields of one engine. */
typedef struct pattern {
    struct re_pattern_buffer *oniguruma;
    struct re_registers *region;
    struct pcre2_real_code_8 *pcre2;
    struct pcre2_real_match_data_8 *match;
} pattern;

/* An error names `path`, the file that it comes from. Destroy it whether or not that succeeds. */
bool pattern_compile(hp_ctx *c, pattern *self, const char *text, pattern_syntax syntax,
                     const char *path);
void pattern_destroy(pattern *self);

typedef struct text_span {
    size_t start;
    size_t end;
} text_span;

/* Finds the first match at or after `from` in valid UTF-8. Under Oniguruma it may be empty. False
 * if there is none, and after an error. */
bool pattern_find(hp_ctx *c, const pattern *self, const char *text, size_t length, size_t from,
                  text_span *out);

/* Of the engines, whose tables tell letters from digits. */
phrase pattern_versions(void);
