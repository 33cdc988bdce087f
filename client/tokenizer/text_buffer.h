/* A growing text, in the context's memory. */
#pragma once

#include "runtime/context.h"

/* All zeros is an empty text. `bytes` is for memory_free, and has no terminator. */
typedef struct text_buffer {
    char *bytes;
    size_t length;
    size_t capacity;
} text_buffer;

/* Makes room for `more` bytes after the last. */
bool text_buffer_reserve(hp_ctx *c, text_buffer *self, size_t more);

/* Appends `length` bytes. */
bool text_buffer_add(hp_ctx *c, text_buffer *self, const char *bytes, size_t length);

/* Appends `length` bytes, with `to` in place of each `from`, which is not empty. */
bool text_buffer_add_replacing(hp_ctx *c, text_buffer *self, const char *bytes, size_t length,
                               const char *from, const char *to);
