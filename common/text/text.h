/* Builds, checks and parses short texts in fixed buffers. Numbers are written and read as in the
 * C locale, whichever the program has set. */
#pragma once

#include <locale.h>
#include <stdbool.h>

#include "common/macros.h"

enum { NAME_SIZE = 256, PHRASE_SIZE = 256 };

/* A few words returned by value, to be used within the expression: printf("%s", f().text). */
typedef struct phrase {
    char text[PHRASE_SIZE];
} phrase;

/* Puts this thread in the C locale, and gives the one to go back to with uselocale. */
locale_t text_use_c_locale(void);

phrase phrase_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* A number, with as few digits as give it back exactly. */
phrase phrase_number(double value);

/* A shape, as in "[8, 384]". */
phrase phrase_shape(const int64_t *sizes, size_t rank);

/* A size, as in "1.5 MiB". */
phrase phrase_bytes(double bytes);

/* A duration, as in "42s", "3m07s" and "2h05m". */
phrase phrase_duration(double seconds);

/* Gathers ranks to name in a message. All zeros is an empty list. */
typedef struct rank_list {
    uint32_t count;
    phrase first_few;
} rank_list;

void rank_list_add(rank_list *self, uint32_t rank);

/* The ranks, as in "rank 1" and "ranks 1, 3". A long list ends in "and 20 more". */
phrase rank_list_describe(const rank_list *self);

/* These two cut the result to fit a buffer of `size` bytes, and terminate it. */
void text_copy(char *buffer, size_t size, const char *text);
void text_append(char *buffer, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

/* Whether `text` is 1 to 255 bytes of UTF-8 without control characters. */
bool text_is_name(const char *text);

/* Overwrites with '?' whatever is not UTF-8 or could command a terminal, except the control
 * characters in `allowed`. */
void text_make_printable(char *text, size_t length, const char *allowed);

/* These two parse the whole text, or fail. A number is finite. */
bool text_to_integer(const char *text, int64_t *value);
bool text_to_number(const char *text, double *value);

/* Parses a size, as in "512M", "1.5GiB" and "4096". K, M, G and T are powers of 1,024 however they
 * are spelled. */
bool text_to_bytes(const char *text, int64_t *bytes);
