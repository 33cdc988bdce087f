/* Reads a text file as people save them, a chunk at a time. The text that it gives is decoded as
 * common/text/encoding.h describes. If the first line ends in CRLF, every CRLF becomes LF. */
#pragma once

#include "common/text/encoding.h"
#include "io/decompressor.h"
#include "io/file.h"

/* The most bytes that a caller may leave unconsumed. */
#define TEXT_READER_LIMIT (64 * MIB)

typedef enum line_ends { LINE_ENDS_UNKNOWN, LINE_ENDS_KEPT, LINE_ENDS_CRLF } line_ends;

typedef struct text_reader {
    input_file file;
    int64_t offset;
    int64_t size; /* of the file; or if it is compressed, of what has been decompressed so far */
    decompressor *decompressor; /* or NULL */
    char *ahead;                /* the decompressed bytes from `offset` to `size` */
    const text_encoding *encoding;
    line_ends ends;

    char *text; /* read and not yet consumed */
    size_t length;
    size_t capacity;
    int64_t line; /* on which `text` begins */
} text_reader;

/* Opens a file. Close the reader whether or not this succeeds. */
bool text_reader_open(hp_ctx *c, text_reader *self, const char *path);

/* As text_reader_open, for a file that may also be compressed. */
bool text_reader_open_decompressed(hp_ctx *c, text_reader *self, const char *path);

void text_reader_close(hp_ctx *c, text_reader *self);

/* Adds a chunk to `text`, which may then end inside a character. */
bool text_reader_fill(hp_ctx *c, text_reader *self);

/* Adds the rest of the file to `text`, and a terminator after it. */
bool text_reader_fill_all(hp_ctx *c, text_reader *self);

static inline bool text_reader_has_more(const text_reader *self) {
    return self->offset < self->size;
}

/* Drops the first `count` bytes of `text`. */
void text_reader_consume(text_reader *self, size_t count);

/* Consumes `count` bytes and adds a chunk. If more than TEXT_READER_LIMIT are left before that, it
 * fails with the line, which "goes on without" what is `lacking`. */
bool text_reader_refill(hp_ctx *c, text_reader *self, size_t count, const char *lacking);

/* Fails, with the line, unless the first `count` bytes are UTF-8. */
bool text_reader_check_utf8(hp_ctx *c, const text_reader *self, size_t count);
