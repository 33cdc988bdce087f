/* Decodes the integers that Thrift and Parquet's encodings share, within bounds. */
#include "data/readers/parquet/cursor.h"

#include <limits.h>

enum { VARINT_BITS = 7, VARINT_MORE = 1 << VARINT_BITS, WORD_BITS = 64 };

void cursor_break(byte_cursor *self) {
    self->left = 0;
    self->is_broken = true;
}

byte_cursor cursor_take(byte_cursor *self, uint64_t count) {
    if (count > self->left || self->is_broken) {
        cursor_break(self);
        return *self;
    }
    byte_cursor taken = {.at = self->at, .left = (size_t)count};
    if (count > 0)
        self->at += count;
    self->left -= (size_t)count;
    return taken;
}

uint64_t cursor_fixed(byte_cursor *self, size_t bytes) {
    byte_cursor taken = cursor_take(self, bytes);
    uint64_t value = 0;
    for (size_t i = 0; i < taken.left; i++)
        value |= (uint64_t)taken.at[i] << (CHAR_BIT * i);
    return value;
}

uint64_t cursor_varint(byte_cursor *self) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < WORD_BITS; shift += VARINT_BITS) {
        uint64_t byte = cursor_fixed(self, 1);
        value |= byte % VARINT_MORE << shift;
        if (byte < VARINT_MORE)
            return value;
    }
    cursor_break(self);
    return 0;
}

int64_t cursor_zigzag(byte_cursor *self) {
    uint64_t folded = cursor_varint(self);
    return (int64_t)(folded >> 1) ^ -(int64_t)(folded & 1);
}

uint64_t cursor_packed(byte_cursor *self, uint64_t index, unsigned width) {
    uint64_t first = index * width;
    if ((first + width + CHAR_BIT - 1) / CHAR_BIT > self->left) {
        cursor_break(self);
        return 0;
    }
    uint64_t value = 0;
    for (unsigned done = 0; done < width;) {
        unsigned skipped = (first + done) % CHAR_BIT;
        value |= (uint64_t)(self->at[(first + done) / CHAR_BIT] >> skipped) << done;
        done += CHAR_BIT - skipped;
    }
    return width < WORD_BITS ? value & ((UINT64_C(1) << width) - 1) : value;
}
