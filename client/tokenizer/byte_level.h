/* GPT-2's byte-level alphabet, in which a printable character stands for each byte. */
#pragma once

#include "tokenizer/vocabulary.h"

/* A character of the alphabet has at most so many bytes. */
enum { BYTE_LEVEL_GROWTH = 2 };

/* Appends the characters that stand for `length` bytes. */
bool byte_level_encode(hp_ctx *c, const char *bytes, size_t length, text_buffer *out);

/* Appends the bytes that a token's text stands for. A text with a character outside the alphabet
 * stands for itself. */
bool byte_level_decode(hp_ctx *c, spelling text, text_buffer *out);
