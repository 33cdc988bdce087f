/* Reads byte-order marks, and converts text to UTF-8 with iconv. */
#include "common/text/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>
#include <utf8proc.h>

enum { FIRST_NON_ASCII = 0x80 };

#define MARK(literal) .mark = (literal), .mark_length = sizeof(literal) - 1

/* The first that matches counts: UTF-32LE's mark begins with UTF-16LE's, and the last matches any.
 */
static const text_encoding ENCODINGS[] = {
    {.name = "UTF-8", .unit_bytes = 1, MARK("\xEF\xBB\xBF")},
    {.name = "UTF-32", .iconv_name = "UTF-32LE", .unit_bytes = 4, MARK("\xFF\xFE\0\0")},
    {.name = "UTF-32", .iconv_name = "UTF-32BE", .unit_bytes = 4, MARK("\0\0\xFE\xFF")},
    {.name = "UTF-16", .iconv_name = "UTF-16LE", .unit_bytes = 2, MARK("\xFF\xFE")},
    {.name = "UTF-16", .iconv_name = "UTF-16BE", .unit_bytes = 2, MARK("\xFE\xFF")},
    {.name = "UTF-8", .unit_bytes = 1, MARK("")},
};

static const text_encoding *match_mark(const char *start, size_t length) {
    const text_encoding *found = ENCODINGS;
    while (length < found->mark_length || memcmp(start, found->mark, found->mark_length) != 0)
        found++;
    return found;
}

/* Latin text in UTF-16 is valid UTF-8 too, and would train without complaint. Most of its code
 * units have one zero byte, where binary data has runs of them. */
static bool has_alternating_zeros(const char *start, size_t length) {
    size_t zeros = 0;
    for (size_t i = 0; i < length; i++)
        zeros += start[i] == '\0';
    return zeros > length / 2 * 3 / 4 && !memmem(start, length, "\0\0", 2);
}

const text_encoding *text_find_encoding(const char *start, size_t length, failure *why) {
    const text_encoding *found = match_mark(start, length);
    if (found->mark_length > 0 ||
        !has_alternating_zeros(start, (size_t)min_i64((int64_t)length, TEXT_ENCODING_START)))
        return found;
    failure_format(why,
                   "has a zero in every other byte, as UTF-16 without a byte-order mark does; "
                   "convert it, as with iconv -f UTF-16%s -t UTF-8",
                   ((const char *)memchr(start, '\0', length) - start) % 2 ? "LE" : "BE");
    return NULL;
}

bool text_decode(const text_encoding *encoding, const char *bytes, size_t count, char *out,
                 text_decoded *result, failure *why) {
    if (!encoding->iconv_name) {
        memcpy(out, bytes, count);
        *result = (text_decoded){.taken = count, .length = count};
        return true;
    }
    iconv_t converter = iconv_open("UTF-8", encoding->iconv_name);
    if ((intptr_t)converter == -1)
        return FAIL(why, "is %s, which iconv cannot convert here (%s); save it as UTF-8",
                    encoding->name, strerror(errno));
    char *from = (char *)bytes;
    char *to = out;
    iconv(converter, &from, &(size_t){count}, &to, &(size_t){TEXT_DECODED_GROWTH * count});
    iconv_close(converter);
    *result = (text_decoded){.taken = (size_t)(from - bytes), .length = (size_t)(to - out)};
    return true;
}

bool text_decode_file(const char *bytes, size_t count, char *out, failure *why) {
    const text_encoding *encoding = text_find_encoding(bytes, count, why);
    if (!encoding)
        return false;
    size_t rest = count - encoding->mark_length;
    text_decoded decoded;
    if (!text_decode(encoding, bytes + encoding->mark_length, rest, out, &decoded, why))
        return false;
    out[decoded.length] = '\0';
    if (decoded.taken == rest && strlen(out) == decoded.length)
        return true;
    size_t line = 1;
    for (const char *at = strchr(out, '\n'); at; at = strchr(at + 1, '\n'))
        line++;
    return FAIL(why, "is not text in %s, at line %zu", encoding->name, line);
}

size_t utf8_mark_length(const char *text, size_t length) {
    const text_encoding *found = match_mark(text, length);
    return found->iconv_name ? 0 : found->mark_length;
}

size_t utf8_valid_length(const char *text, size_t length) {
    const uint8_t *bytes = (const uint8_t *)text;
    size_t at = 0;
    while (at < length) {
        utf8proc_ssize_t size =
            bytes[at] < FIRST_NON_ASCII
                ? 1
                : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(length - at), &(int32_t){0});
        if (size <= 0)
            break;
        at += (size_t)size;
    }
    return at;
}
