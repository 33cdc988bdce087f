/* Turns the bytes of a user's text file into UTF-8. A byte-order mark declares UTF-16 or UTF-32;
 * any other file passes unchanged. */
#pragma once

#include "common/failure.h"

enum {
    TEXT_ENCODING_START = 256, /* the first bytes of a file that text_find_encoding looks at */
    TEXT_DECODED_GROWTH = 2    /* decoded text has at most this many times the bytes */
};

typedef struct text_encoding {
    const char *name;       /* for messages */
    const char *iconv_name; /* NULL if the bytes need no conversion */
    size_t unit_bytes;      /* in a code unit */
    const char *mark;
    size_t mark_length;
} text_encoding;

/* The encoding of a file that begins with these bytes. NULL for what looks like UTF-16 without a
 * mark. Here and below, `why` completes a sentence whose subject is the file. */
const text_encoding *text_find_encoding(const char *start, size_t length, failure *why);

typedef struct text_decoded {
    size_t taken;  /* of the bytes; fewer than all if a character is invalid or incomplete */
    size_t length; /* of the UTF-8 */
} text_decoded;

/* Decodes bytes that come after the mark into `out`, which has room for TEXT_DECODED_GROWTH times
 * as many. It fails only if the system cannot convert from the encoding. */
bool text_decode(const text_encoding *encoding, const char *bytes, size_t count, char *out,
                 text_decoded *result, failure *why);

/* Decodes a whole file into a terminated text. `out` has room as for text_decode, and one more
 * byte. A file with a NUL character is refused. */
bool text_decode_file(const char *bytes, size_t count, char *out, failure *why);

/* The length of the byte-order mark that begins a line of UTF-8, as where files were joined; or 0.
 */
size_t utf8_mark_length(const char *text, size_t length);

/* The length of the longest start of a text that is valid UTF-8. */
size_t utf8_valid_length(const char *text, size_t length);
