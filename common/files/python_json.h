/* JSON as Python's json module reads and writes it. */
#pragma once

#include <jansson.h>

#include "common/files/file.h"

/* A parsed value takes up to 100 times the bytes of its text, and an object most. */
enum { JSON_MOST_VALUES = 1 << 22, JSON_MOST_OBJECTS = 1 << 18 };

/* Parses with jansson's `flags`, and takes what jansson alone refuses: NaN and Infinity become
 * strings, a string may hold \u0000, and in a key that becomes U+FFFD. It refuses a text past the
 * limits above before it builds anything. NULL after a failure, whose text begins with `name`. */
json_t *python_json_parse(const char *text, size_t length, size_t flags, const char *name,
                          failure *why);

/* Copies a text with null for each NaN and Infinity, as Python writes a table's missing values,
 * and with quotes around each integer that 64 bits cannot hold. `out` has room for twice the length
 * and a terminator. Returns the copy's length. */
size_t python_json_nullify(char *out, const char *text, size_t length);

/* As json_object_update, on the valid text of an object. Returns the new text, for free(), or NULL
 * for lack of memory. Numbers keep their spelling, and if no value changes so does all the text. */
char *python_json_update(const char *text, json_t *changes);
