/* Reads a user's turns from standard input, one on each line. */
#pragma once

#include "hptrain/invocation/run.h"

/* All zeros is one at the start of the input. */
typedef struct turn_reader {
    char *text; /* UTF-8, without the line's end */
    size_t length;
    size_t capacity;
    int64_t line;
    bool is_after_return; /* the last line ended with CR */
} turn_reader;

/* Reads the next line that is not blank, and prints `prompt`, unless it is NULL, on standard error
 * before each. False at the end of the input, and after an error. HP_ERROR_ARGUMENT means that only
 * this line is unusable. */
bool turn_reader_next(hp_ctx *c, turn_reader *self, const char *prompt);

void turn_reader_destroy(turn_reader *self);
