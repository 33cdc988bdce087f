/* Maps bytes to the byte-level alphabet and back. A byte that is printable in Latin-1 is itself,
 * and the others follow in their order from U+0100 on. */
#include "tokenizer/byte_level.h"

#include <utf8proc.h>

enum { DELETE = 0x7F, NO_BREAK_SPACE = 0xA0, SOFT_HYPHEN = 0xAD };
enum {
    FOR_DELETE = BYTE_VALUES + ' ' + 1,
    FOR_SOFT_HYPHEN = FOR_DELETE + NO_BREAK_SPACE - DELETE + 1
};

static int character_of(int byte) {
    if (byte <= ' ')
        return BYTE_VALUES + byte;
    if (byte >= DELETE && byte <= NO_BREAK_SPACE)
        return FOR_DELETE + byte - DELETE;
    return byte == SOFT_HYPHEN ? FOR_SOFT_HYPHEN : byte;
}

/* The byte that a character stands for, or -1. */
static int byte_of(int character) {
    if (character < BYTE_VALUES)
        return character_of(character) == character ? character : -1;
    if (character < FOR_DELETE)
        return character - BYTE_VALUES;
    if (character < FOR_SOFT_HYPHEN)
        return character - FOR_DELETE + DELETE;
    return character == FOR_SOFT_HYPHEN ? SOFT_HYPHEN : -1;
}

bool byte_level_encode(hp_ctx *c, const char *bytes, size_t length, text_buffer *out) {
    if (!text_buffer_reserve(c, out, BYTE_LEVEL_GROWTH * length))
        return false;
    for (size_t i = 0; i < length; i++)
        out->length += (size_t)utf8proc_encode_char(character_of((uint8_t)bytes[i]),
                                                    (uint8_t *)out->bytes + out->length);
    return true;
}

bool byte_level_decode(hp_ctx *c, spelling text, text_buffer *out) {
    if (!text_buffer_reserve(c, out, text.length))
        return false;
    size_t length = out->length;
    for (size_t at = 0; at < text.length;) {
        int32_t character;
        at += (size_t)utf8proc_iterate((const uint8_t *)text.bytes + at,
                                       (utf8proc_ssize_t)(text.length - at), &character);
        int byte = byte_of(character);
        if (byte < 0)
            return text_buffer_add(c, out, text.bytes, text.length);
        out->bytes[length++] = (char)byte;
    }
    out->length = length;
    return true;
}
