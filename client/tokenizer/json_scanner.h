/* Walks through JSON text without building a tree of it. */
#pragma once

#include "tokenizer/text_buffer.h"

typedef struct json_scanner {
    const char *at;
    const char *end;
} json_scanner;

/* Passes over white space, and then over `sign` if that comes next. Returns whether it did. */
bool json_scanner_take(json_scanner *self, char sign);

/* Passes over a value without checking its syntax, and gives a scanner of that value alone. `items`
 * gets no less than the number of its elements or members. False if the text ends first. */
bool json_scanner_skip(json_scanner *self, json_scanner *value, size_t *items);

/* Reads a string, and appends what it stands for. False if no valid one comes next, and after an
 * error. */
bool json_scanner_read_string(hp_ctx *c, json_scanner *self, text_buffer *out);

/* Reads a whole number from 0 to `most`. False, with only white space passed over, if something
 * else comes next. */
bool json_scanner_read_whole(json_scanner *self, int32_t most, int32_t *out);
