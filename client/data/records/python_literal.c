/* Rewrites Python's literals as JSON, for jansson to parse. Nothing is evaluated. */
#include "data/records/python_literal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/files/python_json.h"

enum { LONG_ESCAPE_DIGITS = 8, FIRST_PAIRED = 0x10000, SURROGATES = 0x400 };
enum { HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00 };

static const struct {
    const char *python;
    const char *json;
} WORDS[] = {{.python = "None", .json = "null"},
             {.python = "nan", .json = "null"},
             {.python = "True", .json = "true"},
             {.python = "False", .json = "false"}};

/* Each of these copies what begins at `at`, and returns where it ends. */

/* `at` is after the backslash. JSON has a character of \U as two surrogates. */
static const char *copy_escape(FILE *out, const char *at, const char *end) {
    if (*at == 'U' && end - at > LONG_ESCAPE_DIGITS) {
        char digits[LONG_ESCAPE_DIGITS + 1] = "";
        memcpy(digits, at + 1, LONG_ESCAPE_DIGITS);
        unsigned long offset = strtoul(digits, NULL, 16) - FIRST_PAIRED;
        fprintf(out, "\\u%04lx\\u%04lx", HIGH_SURROGATE + offset / SURROGATES,
                LOW_SURROGATE + offset % SURROGATES);
        return at + 1 + LONG_ESCAPE_DIGITS;
    }
    if (*at == 'x')
        fputs("\\u00", out);
    else
        fprintf(out, "%s%c", *at == '\'' ? "" : "\\", *at);
    return at + 1;
}

static const char *copy_string(FILE *out, const char *at, const char *end) {
    char quote = *at++;
    putc('"', out);
    while (at < end && *at != quote) {
        if (*at == '\\' && at + 1 < end) {
            at = copy_escape(out, at + 1, end);
            continue;
        }
        if (*at == '"')
            putc('\\', out);
        putc(*at++, out);
    }
    if (at == end)
        return end;
    putc('"', out);
    return at + 1;
}

static const char *copy_token(FILE *out, const char *at, const char *end) {
    if (*at == '\'' || *at == '"')
        return copy_string(out, at, end);
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        size_t length = strlen(WORDS[i].python);
        if ((size_t)(end - at) >= length && memcmp(at, WORDS[i].python, length) == 0) {
            fputs(WORDS[i].json, out);
            return at + length;
        }
    }
    putc(*at, out);
    return at + 1;
}

json_t *python_literal_parse(const char *text, size_t length) {
    char *json = NULL;
    size_t json_length = 0;
    FILE *out = open_memstream(&json, &json_length);
    if (!out)
        return NULL;
    char previous = '\0'; /* the start of the last token that is not blank */
    for (const char *at = text, *end = text + length; at < end; at = copy_token(out, at, end)) {
        if (previous == '}' && *at == '{')
            putc(',', out);
        if (!strchr(" \r\n", *at))
            previous = *at;
    }
    bool is_whole = !ferror(out);
    json_t *value = fclose(out) == 0 && is_whole
                        ? python_json_parse(json, json_length, 0, "", &(failure){""})
                        : NULL;
    free(json);
    return value;
}
