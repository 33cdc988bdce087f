/* Unicode's Normalization Form C. */
#pragma once

#include "tokenizer/text_buffer.h"

/* Appends the normal form of valid UTF-8. */
bool nfc_normalize(hp_ctx *c, const char *text, size_t length, text_buffer *out);
