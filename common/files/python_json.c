/* Rewrites JSON text token by token, so that jansson takes what Python's json module writes. */
#include "common/files/python_json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/files/json_plain.h"

#define SPACE " \t\r\n"
#define PUNCTUATION "{}[],:"

static bool is_one_of(char letter, const char *set) {
    return letter != '\0' && strchr(set, letter);
}

static const char *skip_space(const char *at, const char *end) {
    while (at < end && is_one_of(*at, SPACE))
        at++;
    return at;
}

/* Skips a string, a number, a word, or one other character. */
static const char *skip_token(const char *at, const char *end) {
    if (*at == '"') {
        for (at++; at < end && *at != '"'; at++)
            at += *at == '\\' && at + 1 < end;
        return at + (at < end);
    }
    if (is_one_of(*at++, SPACE PUNCTUATION))
        return at;
    while (at < end && !is_one_of(*at, SPACE PUNCTUATION "\""))
        at++;
    return at;
}

static bool spells(const char *start, const char *end, const char *word) {
    return (size_t)(end - start) == strlen(word) && memcmp(start, word, strlen(word)) == 0;
}

static void replace_nul_escapes(char *key, const char *end) {
    static const char NUL[] = "\\u0000";
    const size_t length = strlen(NUL);
    for (char *at = key; at + length <= end; at += *at == '\\' ? 2 : 1)
        if (memcmp(at, NUL, length) == 0)
            memcpy(at, "\\uFFFD", length);
}

/* A text that jansson takes, and how much it would build from it. */
typedef struct prepared_json {
    char *text; /* with room for twice the original */
    size_t length;
    size_t values;
    size_t objects;
} prepared_json;

static bool is_not_finite(const char *start, const char *end) {
    return spells(start, end, "NaN") || spells(start, end, "Infinity") ||
           spells(start, end, "-Infinity");
}

static void prepare(prepared_json *out, const char *text, const char *end) {
    char *to = out->text;
    for (const char *at = text, *next; at < end; at = next) {
        next = *at == ' ' ? skip_space(at, end) : skip_token(at, end);
        bool is_quoted = is_not_finite(at, next);
        char *copy = to;
        to = mempcpy(to, "\"", is_quoted);
        to = mempcpy(to, at, (size_t)(next - at));
        to = mempcpy(to, "\"", is_quoted);
        const char *following = *at == '"' ? skip_space(next, end) : end;
        if (following < end && *following == ':')
            replace_nul_escapes(copy, to);
        out->values += *at == ',' || *at == '[' || *at == '{';
        out->objects += *at == '{';
    }
    out->length = (size_t)(to - out->text);
}

static json_t *load(const prepared_json *ready, size_t flags, const char *name, failure *why) {
    if (ready->values > JSON_MOST_VALUES || ready->objects > JSON_MOST_OBJECTS) {
        failure_format(why, "%s has %zu values and %zu objects; the limits are %d and %d", name,
                       ready->values, ready->objects, JSON_MOST_VALUES, JSON_MOST_OBJECTS);
        return NULL;
    }
    json_error_t problem;
    json_t *root = json_plain_loadb(ready->text, ready->length, flags | JSON_ALLOW_NUL, &problem);
    if (!root && problem.line < 0) /* jansson gives no place and no reason for that */
        failure_format(why, "%s does not fit in memory", name);
    else if (!root)
        failure_format(why, "%s, line %d, is not valid JSON: %s", name, problem.line, problem.text);
    return root;
}

json_t *python_json_parse(const char *text, size_t length, size_t flags, const char *name,
                          failure *why) {
    prepared_json ready = {.text = malloc(2 * length + 1)};
    if (!ready.text) {
        failure_format(why, "%s does not fit in memory", name);
        return NULL;
    }
    prepare(&ready, text, text + length);
    json_t *root = load(&ready, flags, name, why);
    free(ready.text);
    return root;
}

static bool is_huge_integer(const char *start, const char *end) {
    const char *limit = *start == '-' ? "9223372036854775808" : "9223372036854775807";
    const char *digits = start + (*start == '-');
    size_t count = (size_t)(end - digits);
    for (const char *at = digits; at < end; at++)
        if (*at < '0' || *at > '9')
            return false;
    return count > strlen(limit) || (count == strlen(limit) && memcmp(digits, limit, count) > 0);
}

size_t python_json_nullify(char *out, const char *text, size_t length) {
    const char *end = text + length;
    char *to = out;
    for (const char *at = text, *next; at < end; at = next) {
        next = skip_token(at, end);
        bool is_quoted = is_huge_integer(at, next);
        to = mempcpy(to, "\"", is_quoted);
        to = is_not_finite(at, next) ? stpcpy(to, "null") : mempcpy(to, at, (size_t)(next - at));
        to = mempcpy(to, "\"", is_quoted);
    }
    *to = '\0';
    return (size_t)(to - out);
}

/* Begins a string that stands for a number as it was written, in the form that jansson prints. */
#define VERBATIM "\"\\u0000number "

/* Writes a token, or what is to stand in its place. */
typedef void token_rewriter(FILE *out, const char *token, int length);

/* A string that itself begins as VERBATIM does is hidden too, behind an `s`. */
static void hide_number(FILE *out, const char *token, int length) {
    if (is_one_of(*token, "-0123456789") || is_not_finite(token, token + length))
        fprintf(out, VERBATIM "%.*s\"", length, token);
    else if (strncmp(token, VERBATIM, strlen(VERBATIM)) == 0)
        fprintf(out, VERBATIM "s%.*s", length - 1, token + 1);
    else
        fprintf(out, "%.*s", length, token);
}

static void restore_number(FILE *out, const char *token, int length) {
    int start = (int)strlen(VERBATIM);
    if (strncmp(token, VERBATIM, (size_t)start) != 0)
        fprintf(out, "%.*s", length, token);
    else if (token[start] == 's')
        fprintf(out, "\"%.*s", length - start - 1, token + start + 1);
    else
        fprintf(out, "%.*s", length - start - 1, token + start);
}

/* The result ends in a line feed and is for free(); NULL for lack of memory. */
static char *rewrite_tokens(const char *text, token_rewriter *rewrite) {
    char *result = NULL;
    FILE *out = open_memstream(&result, &(size_t){0});
    if (!out)
        return NULL;
    for (const char *at = text, *end = text + strlen(text), *next; at < end; at = next) {
        next = skip_token(at, end);
        rewrite(out, at, (int)(next - at));
    }
    bool is_whole = putc('\n', out) != EOF && !ferror(out);
    if (fclose(out) == 0 && is_whole)
        return result;
    free(result);
    return NULL;
}

static bool has_all(const json_t *object, json_t *changes) {
    const char *key;
    json_t *value;
    json_object_foreach (changes, key, value)
        if (!json_equal(json_object_get(object, key), value))
            return false;
    return true;
}

static char *print_updated(json_t *object, json_t *changes) {
    char *printed =
        json_object_update(object, changes) == 0 ? json_plain_dumps(object, JSON_INDENT(2)) : NULL;
    char *restored = printed ? rewrite_tokens(printed, restore_number) : NULL;
    free(printed);
    return restored;
}

/* Numbers pass through jansson as strings, since it would round some and cannot hold others. */
char *python_json_update(const char *text, json_t *changes) {
    char *hidden = rewrite_tokens(text, hide_number);
    json_t *object =
        hidden ? python_json_parse(hidden, strlen(hidden), 0, "", &(failure){""}) : NULL;
    free(hidden);
    if (!object)
        return NULL;
    char *updated = has_all(object, changes) ? strdup(text) : print_updated(object, changes);
    json_decref(object);
    return updated;
}
