/* Formats numbers, sizes and ranks for messages, parses numbers, and checks names. */
#include "common/text/text.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { RANKS_NAMED = 8 };

/* glibc has one constant object for the C locale, so this neither allocates nor fails. */
locale_t text_use_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

/* As vsnprintf, whatever locale the program has set. */
PRINTF_LIKE(3, 0)
static void format_in_c_locale(char *buffer, size_t size, const char *format, va_list arguments) {
    locale_t own = text_use_c_locale();
    vsnprintf(buffer, size, format, arguments);
    uselocale(own);
}

phrase phrase_format(const char *format, ...) {
    phrase result;
    va_list arguments;
    va_start(arguments, format);
    format_in_c_locale(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

phrase phrase_shape(const int64_t *sizes, size_t rank) {
    phrase result = {"["};
    for (size_t i = 0; i < rank; i++)
        text_append(result.text, sizeof result.text, "%s%" PRId64, i > 0 ? ", " : "", sizes[i]);
    text_append(result.text, sizeof result.text, "]");
    return result;
}

phrase phrase_bytes(double bytes) {
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    while (bytes >= KIB && unit + 1 < COUNT_OF(UNITS)) {
        bytes /= KIB;
        unit++;
    }
    return phrase_format("%.*f %s", unit > 0, bytes, UNITS[unit]);
}

phrase phrase_duration(double seconds) {
    enum { MINUTE = 60, HOUR = 60 * MINUTE };
    long whole = lround(fmax(seconds, 0));
    if (whole < MINUTE)
        return phrase_format("%lds", whole);
    if (whole < HOUR)
        return phrase_format("%ldm%02lds", whole / MINUTE, whole % MINUTE);
    return phrase_format("%ldh%02ldm", whole / HOUR, whole % HOUR / MINUTE);
}

void rank_list_add(rank_list *self, uint32_t rank) {
    if (self->count < RANKS_NAMED)
        text_append(self->first_few.text, sizeof self->first_few.text, "%s%u",
                    self->count > 0 ? ", " : "", rank);
    self->count++;
}

phrase rank_list_describe(const rank_list *self) {
    if (self->count > RANKS_NAMED)
        return phrase_format("ranks %s and %u more", self->first_few.text,
                             self->count - RANKS_NAMED);
    return phrase_format("rank%s %s", self->count == 1 ? "" : "s", self->first_few.text);
}

void text_copy(char *buffer, size_t size, const char *text) {
    size_t length = strnlen(text, size - 1);
    memcpy(buffer, text, length);
    buffer[length] = '\0';
}

void text_append(char *buffer, size_t size, const char *format, ...) {
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    format_in_c_locale(buffer + used, size - used, format, arguments);
    va_end(arguments);
}

/* Whether a character breaks the line, or changes the direction of the text after it. */
static bool upsets_layout(utf8proc_int32_t character) {
    return (character >= 0x2028 && character <= 0x202E) ||
           (character >= 0x2066 && character <= 0x2069);
}

/* The length of the printable character that begins `text`, or 0. */
static size_t printable_length(const char *text, size_t available) {
    utf8proc_int32_t character;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)available, &character);
    if (length <= 0 || utf8proc_category(character) == UTF8PROC_CATEGORY_CC ||
        upsets_layout(character))
        return 0;
    return (size_t)length;
}

bool text_is_name(const char *text) {
    size_t length = text ? strnlen(text, NAME_SIZE) : 0;
    if (length == 0 || length == NAME_SIZE)
        return false;
    for (size_t at = 0; at < length;) {
        size_t step = printable_length(text + at, length - at);
        if (step == 0)
            return false;
        at += step;
    }
    return true;
}

void text_make_printable(char *text, size_t length, const char *allowed) {
    for (size_t at = 0; at < length;) {
        size_t step = printable_length(text + at, length - at);
        if (step == 0 && (text[at] == '\0' || !strchr(allowed, text[at])))
            text[at] = '?';
        at += step > 0 ? step : 1;
    }
}

bool text_to_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && *end == '\0' && errno == 0;
}

bool text_to_number(const char *text, double *value) {
    char *end;
    locale_t own = text_use_c_locale();
    *value = strtod(text, &end);
    uselocale(own);
    return end != text && *end == '\0' && isfinite(*value);
}

bool text_to_bytes(const char *text, int64_t *bytes) {
    static const char PREFIXES[] = "KMGT";
    size_t digits = strspn(text, "0123456789.");
    double amount;
    if (digits >= PHRASE_SIZE ||
        !text_to_number(phrase_format("%.*s", (int)digits, text).text, &amount))
        return false;
    const char *unit = text + digits + strspn(text + digits, " ");
    const char *prefix = *unit ? strchr(PREFIXES, toupper((unsigned char)*unit)) : NULL;
    for (const char *step = PREFIXES; prefix && step <= prefix; step++)
        amount *= KIB;
    if (prefix)
        unit += unit[1] == 'i' ? 2 : 1;
    if ((*unit && strcasecmp(unit, "B") != 0) || amount >= 0x1p63)
        return false;
    *bytes = (int64_t)amount;
    return true;
}

phrase phrase_number(double value) {
    phrase text = {""};
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        text = phrase_format("%.*g", digits, value);
        double read_back;
        if (text_to_number(text.text, &read_back) && read_back == value)
            break;
    }
    return text;
}
