/* Reads a file that an operator has written, a line at a time. */
#pragma once

#include <stdio.h>

#include "common/failure.h"

enum { LINE_MOST_BYTES = 4096 };

typedef struct line_reader {
    const char *path;
    FILE *file;
    int number;
    bool has_failed;
    failure *why;
    char text[LINE_MOST_BYTES + 1];
} line_reader;

/* Close it whether or not that succeeds. */
bool lines_open(line_reader *self, const char *path, failure *why);

/* The next line that has more than a comment, without that and the blanks at its ends. A comment
 * begins with a '#' that is not inside a word. NULL at the end, and after a failure. */
char *lines_next(line_reader *self);

/* Names the file and the current line in the reader's `why`, and yields false. */
bool lines_fail(line_reader *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* False if anything has failed. */
bool lines_close(line_reader *self);
