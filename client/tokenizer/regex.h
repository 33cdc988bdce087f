/* Regular expressions over UTF-8, with the meaning that Oniguruma gives them, as in `tokenizers`.
 */
#pragma once

#include "io/config.h"
#include "tokenizer/text_piece.h"

enum { REGEX_LONGEST = 16384 };

typedef enum regex_syntax {
    REGEX_LITERAL,
    REGEX_ONIGURUMA,
    /* PCRE2 is several times as fast, and right only for a pattern that means the same to both
       engines. */
    REGEX_PCRE2
} regex_syntax;

/* A compiled pattern. Only the fields of one engine are set, and for a literal those of neither. */
typedef struct regex {
    char *text;
    regex_syntax syntax;
    struct re_pattern_buffer *oniguruma;
    struct re_registers *region;
    struct pcre2_real_code_8 *pcre2;
    struct pcre2_real_match_data_8 *match;
} regex;

/* Compiles a pattern. An error names `path`, the file that it comes from. Destroy the regex whether
 * or not this succeeds. */
bool regex_compile(hp_ctx *c, regex *self, const char *text, regex_syntax syntax, const char *path);
void regex_destroy(regex *self);

typedef struct text_span {
    size_t start;
    size_t end;
} text_span;

/* Finds the first match at or after `from` in valid UTF-8. Under Oniguruma it may be empty. False
 * if there is none, and after an error. */
bool regex_find(hp_ctx *c, const regex *self, const char *text, size_t length, size_t from,
                text_span *out);

/* Whether the pattern is this text, as a literal or else as a regular expression. */
bool regex_equals(const regex *self, const char *text, bool is_literal);

/* The text of a step's `pattern` in tokenizer.json, which is a String or a Regex. */
const char *regex_read_pattern(const config *step, bool *is_literal);

/* Goes through the matches in a piece of valid UTF-8. The last two fields begin as zeros. */
typedef struct regex_search {
    const regex *pattern;
    text_piece text;
    size_t from;
    bool follows_match; /* one ends at `from` */
} regex_search;

/* Finds the next match, but no empty one right after another. False if there is none, and after an
 * error. */
bool regex_search_next(hp_ctx *c, regex_search *self, text_span *out);

/* The versions of the engines, whose tables tell letters from digits. */
phrase regex_versions(void);
