/* Appends to a text, and doubles its memory when that is full. */
#include "tokenizer/text_buffer.h"

#include <string.h>

bool text_buffer_reserve(hp_ctx *c, text_buffer *self, size_t more) {
    if (self->bytes && more <= self->capacity - self->length)
        return true;
    size_t capacity = 2 * self->length + more;
    char *bytes = memory_allocate(c, capacity);
    if (!bytes)
        return false;
    if (self->bytes)
        memcpy(bytes, self->bytes, self->length);
    memory_free(c, self->bytes);
    self->bytes = bytes;
    self->capacity = capacity;
    return true;
}

bool text_buffer_add(hp_ctx *c, text_buffer *self, const char *bytes, size_t length) {
    if (!text_buffer_reserve(c, self, length))
        return false;
    memcpy(self->bytes + self->length, bytes, length);
    self->length += length;
    return true;
}

bool text_buffer_add_replacing(hp_ctx *c, text_buffer *self, const char *bytes, size_t length,
                               const char *from, const char *to) {
    const char *end = bytes + length;
    size_t from_length = strlen(from);
    size_t to_length = strlen(to);
    for (const char *found; (found = memmem(bytes, (size_t)(end - bytes), from, from_length));
         bytes = found + from_length)
        if (!text_buffer_add(c, self, bytes, (size_t)(found - bytes)) ||
            !text_buffer_add(c, self, to, to_length))
            return false;
    return text_buffer_add(c, self, bytes, (size_t)(end - bytes));
}
