/* Reads a text file as people save them, a stretch at a time. What it gives has no byte-order mark,
 * and is UTF-8 if the file is UTF-16. If the first line ends in CRLF, every CRLF becomes LF. */
#pragma once

#include "io/file.h"

/* The most that a caller may leave unconsumed. */
#define TEXT_READER_LIMIT (64 * MIB)

typedef enum text_encoding { TEXT_BYTES, TEXT_UTF16_LITTLE, TEXT_UTF16_BIG } text_encoding;
typedef enum line_ends { LINE_ENDS_UNKNOWN, LINE_ENDS_KEPT, LINE_ENDS_CRLF } line_ends;

typedef struct text_reader {
    input_file file;
    int64_t offset;
    text_encoding encoding;
    line_ends ends;

    char *text; /* read and not yet consumed */
    size_t length;
    size_t capacity;
    int64_t line; /* on which that begins */
} text_reader;

/* Close it whether or not that succeeds. */
bool text_reader_open(hp_ctx *c, text_reader *self, const char *path);
void text_reader_close(hp_ctx *c, text_reader *self);

/* Adds to the text, which may end inside a character. */
bool text_reader_fill(hp_ctx *c, text_reader *self);

/* Adds all the rest, and a terminator after it. */
bool text_reader_fill_all(hp_ctx *c, text_reader *self);

static inline bool text_reader_has_more(const text_reader *self) {
    return self->offset < self->file.size;
}

void text_reader_consume(text_reader *self, size_t count);

/* Fails, with the line, unless the first `count` bytes are UTF-8. */
bool text_reader_check_utf8(hp_ctx *c, const text_reader *self, size_t count);

/* The length of the longest start of a text that is UTF-8. */
size_t utf8_valid_length(const char *text, size_t length);
