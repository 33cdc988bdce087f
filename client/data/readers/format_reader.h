/* What the reader of each format provides, behind data/files/reader.h. */
#pragma once

#include <jansson.h>

#include "runtime/context.h"

/* The file that a reader is to read, and where it is in it. */
typedef struct data_source {
    const char *path;
    const char *const *columns; /* as data_reader_open takes them */
    /* Whether the user has asked for a column, or records use its name for a part of an example. */
    bool (*wants)(const struct data_source *self, const char *name, size_t length);
    int64_t position; /* the line or row of the record at hand, from 1 */
} data_source;

/* `state` is `state_size` bytes, which begin as zeros. `close` is called even if `open` fails. */
typedef struct format_reader {
    const char *unit; /* of a position: "line" or "row" */
    size_t state_size;
    bool (*open)(hp_ctx *c, void *state, data_source *source);
    json_t *(*next)(hp_ctx *c, void *state); /* as data_reader_next; it sets the position */
    void (*close)(hp_ctx *c, void *state);
} format_reader;

/* Records that memory has run out. False. */
static inline bool data_source_lacks_memory(hp_ctx *c, const data_source *self) {
    return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory to read %s", self->path);
}
