/* Reads a file that a person has written, a line at a time, without its comments. */
#pragma once

#include "common/failure.h"

typedef struct line_reader {
    const char *path;
    const char *comment_signs;
    /* The caller may set it after lines_open. A line then has any length, and no comment begins in
     * double quotes that follow = or :. */
    bool takes_any_text;
    char *text; /* the whole file, decoded */
    char *rest; /* of `text`, after the current line; NULL at its end */
    int number; /* of the current line */
    bool has_failed;
    failure *why;
} line_reader;

/* Reads the file. A comment begins with one of `comment_signs` that is not inside a word. Any
 * failure goes to `why`, and shows in lines_close. */
void lines_open(line_reader *self, const char *path, const char *comment_signs, failure *why);

/* The next line that has more than a comment, without the comment and the blanks at its ends. NULL
 * at the end, and after a failure. */
char *lines_next(line_reader *self);

/* Names the file and the current line in the reader's `why`, and returns false. */
bool lines_fail(line_reader *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Frees the text. False if anything has failed. */
bool lines_close(line_reader *self);
