/* A part of a text on its way through a tokenizer's steps. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Where a piece begins, which decides whether a step puts a space before it. */
typedef enum piece_origin {
    ORIGIN_TEXT,     /* at the start of the text */
    ORIGIN_SPLIT,    /* after an added token, or where a pre-tokenizer has split */
    ORIGIN_CONTINUED /* where the caller has cut a piece that goes on */
} piece_origin;

typedef struct text_piece {
    const char *bytes;
    size_t length;
    piece_origin origin;
} text_piece;

/* Bytes [start, end) of a piece, as a step splits them off. */
static inline text_piece text_piece_part(text_piece whole, size_t start, size_t end) {
    return (text_piece){.bytes = whole.bytes + start,
                        .length = end - start,
                        .origin = start == 0 ? whole.origin : ORIGIN_SPLIT};
}

/* The start of the UTF-8 character that the byte at `at` belongs to. */
static inline size_t start_of_character(const char *text, size_t at) {
    while (at > 0 && ((uint8_t)text[at] & 0xC0) == 0x80)
        at--;
    return at;
}

/* The start of the UTF-8 character after the one at `at`. */
static inline size_t end_of_character(const char *text, size_t length, size_t at) {
    do
        at++;
    while (at < length && ((uint8_t)text[at] & 0xC0) == 0x80);
    return at;
}
