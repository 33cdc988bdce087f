/* Python's str, as a view of valid UTF-8 without a terminator. */
#pragma once

#include <string.h>

#include "template/values/sandbox.h"

typedef struct py_str {
    const char *bytes; /* never NULL */
    size_t length;
} py_str;

#define STR_NOT_FOUND SIZE_MAX

/* The two arguments of "%.*s", for a message. */
#define STR_SHOWN(text) (int)min_i64((int64_t)(text).length, 500), (text).bytes

static inline py_str str_of(const char *text) {
    return (py_str){.bytes = text, .length = strlen(text)};
}

/* Bytes [start, end), and those from `start` on. */
static inline py_str str_slice(py_str text, size_t start, size_t end) {
    return (py_str){.bytes = text.bytes + start, .length = end - start};
}

static inline py_str str_from(py_str text, size_t start) {
    return str_slice(text, start, text.length);
}

static inline bool str_starts_with(py_str text, py_str start) {
    return text.length >= start.length && memcmp(text.bytes, start.bytes, start.length) == 0;
}

static inline bool str_ends_with(py_str text, py_str end) {
    return text.length >= end.length &&
           str_starts_with(str_from(text, text.length - end.length), end);
}

static inline bool str_equals(py_str a, py_str b) {
    return a.length == b.length && str_starts_with(a, b);
}

static inline bool str_is(py_str text, const char *word) {
    return str_equals(text, str_of(word));
}

static inline bool str_byte_is_in(char byte, const char *set) {
    return byte != '\0' && strchr(set, byte);
}

/* The index of `word` among words that spaces separate, or -1. */
int str_index_in(py_str word, const char *words);

/* Gives the character at the byte `*at`, and moves past it. */
int32_t str_next(py_str text, size_t *at);

/* Moves back over the character before the byte `*at`, and gives it. */
int32_t str_previous(py_str text, size_t *at);

/* The number of characters. */
size_t str_count(sandbox *box, py_str text);

/* The byte at which the character `index` begins, or the length if there are fewer. */
size_t str_offset(sandbox *box, py_str text, size_t index);

/* The byte at which `part` first or last begins, or STR_NOT_FOUND. */
size_t str_find(sandbox *box, py_str text, py_str part);
size_t str_find_last(sandbox *box, py_str text, py_str part);

/* The bytes of the whole characters with which both texts begin. */
size_t str_common_length(py_str a, py_str b);

bool str_is_space(int32_t character);

typedef enum str_sides { STR_LEFT = 1, STR_RIGHT = 2, STR_BOTH = 3 } str_sides;

/* Strips `characters`, or white space if that is NULL. */
py_str str_strip(sandbox *box, py_str text, str_sides sides, const py_str *characters);

/* A text that is being written. All zeros, with a `box`, is empty. */
typedef struct str_builder {
    sandbox *box;
    char *bytes;
    size_t length;
    size_t capacity;
} str_builder;

/* Fails if a text of this many bytes would be too long. */
void str_check_length(sandbox *box, size_t length);

void str_add(str_builder *self, py_str text);
void str_add_text(str_builder *self, const char *text);
void str_add_character(str_builder *self, int32_t character);
void str_add_repeated(str_builder *self, py_str text, int64_t count);

static inline py_str str_built(const str_builder *self) {
    return (py_str){.bytes = self->bytes ? self->bytes : "", .length = self->length};
}
