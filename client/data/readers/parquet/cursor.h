/* Reads bytes and integers from a buffer that may hold anything. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A read past the end sets `is_broken` and gives zeros, as do all later reads. So a parser checks
 * once, after its work. */
typedef struct byte_cursor {
    const uint8_t *at;
    size_t left;
    bool is_broken;
} byte_cursor;

/* Marks a cursor as broken. */
void cursor_break(byte_cursor *self);

/* Takes the next `count` bytes, as a cursor of their own. */
byte_cursor cursor_take(byte_cursor *self, uint64_t count);

/* A little-endian integer of up to 8 bytes. */
uint64_t cursor_fixed(byte_cursor *self, size_t bytes);

/* An integer in ULEB128, and a signed one in the zigzag form of that. */
uint64_t cursor_varint(byte_cursor *self);
int64_t cursor_zigzag(byte_cursor *self);

/* Of integers of `width` bits, packed from the lowest bit, the one at `index`. It takes nothing. */
uint64_t cursor_packed(byte_cursor *self, uint64_t index, unsigned width);
