/* Reads numbers, and strings with Python's escapes. */
#include "template/jinja/literals.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

static char byte_at(py_str text, size_t at) {
    return at < text.length ? text.bytes[at] : '\0';
}

/* A digit's value, or 16 for what is no hexadecimal digit. */
static int digit_at(py_str text, size_t at) {
    int byte = tolower((uint8_t)byte_at(text, at));
    return isdigit(byte) ? byte - '0' : isxdigit(byte) ? byte - 'a' + 10 : 16;
}

/* Copies the byte at `at` and the digits after it, without the underscores between them. Gives
 * the place after them. */
static size_t copy_digits(str_builder *out, py_str text, size_t at, int base) {
    do {
        if (text.bytes[at] != '_')
            str_add_character(out, text.bytes[at]);
        at++;
    } while (digit_at(text, at + (byte_at(text, at) == '_')) < base);
    return at;
}

static int read_base(py_str text) {
    int letter = *text.bytes == '0' ? tolower((uint8_t)byte_at(text, 1)) : 0;
    int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    return digit_at(text, 2) < base ? base : 10;
}

size_t literal_read_number(sandbox *box, py_str text, bool follows_dot, py_value *out) {
    str_builder digits = {.box = box};
    int base = read_base(text);
    size_t integer_end = copy_digits(&digits, text, base == 10 ? 0 : 2, base);
    size_t at = integer_end;
    if (base == 10 && !follows_dot) {
        if (byte_at(text, at) == '.' && digit_at(text, at + 1) < base)
            at = copy_digits(&digits, text, at, base);
        size_t sign_length = byte_at(text, at + 1) == '-' || byte_at(text, at + 1) == '+';
        if (tolower((uint8_t)byte_at(text, at)) == 'e' &&
            digit_at(text, at + 1 + sign_length) < base) {
            str_add_text(&digits, "e");
            at = copy_digits(&digits, text, at + 1, base);
        }
    }
    str_add_character(&digits, '\0');
    errno = 0;
    *out = at > integer_end ? py_float(strtod(digits.bytes, NULL))
                            : py_int(strtoll(digits.bytes, NULL, base));
    if (out->type == PY_INT && errno != 0)
        sandbox_fail(box, "an integer beyond 64 bits is not supported");
    return at;
}

/* Adds the character whose number has `fewest` to `most` digits from `at` on. Gives the place after
 * them. */
static size_t add_numbered(str_builder *out, py_str text, size_t at, int base, size_t fewest,
                           size_t most) {
    int64_t number = 0;
    size_t count = 0;
    for (; count < most && digit_at(text, at + count) < base; count++)
        number = number * base + digit_at(text, at + count);
    if (count < fewest || number > INT32_MAX || !utf8proc_codepoint_valid((int32_t)number))
        sandbox_fail(out->box, "a string has an escape that is no character");
    str_add_character(out, (int32_t)number);
    return at + count;
}

/* Adds what the escape after a backslash means. Gives the place after it. */
static size_t add_escape(str_builder *out, py_str text, size_t at) {
    static const char *const SIMPLE[UINT8_MAX + 1] = {
        ['\n'] = "",  ['\\'] = "\\", ['\''] = "'", ['"'] = "\"", ['a'] = "\a", ['b'] = "\b",
        ['f'] = "\f", ['n'] = "\n",  ['r'] = "\r", ['t'] = "\t", ['v'] = "\v"};
    uint8_t letter = (uint8_t)byte_at(text, at);
    size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (hex_digits > 0)
        return add_numbered(out, text, at + 1, 16, hex_digits, hex_digits);
    if (digit_at(text, at) < 8)
        return add_numbered(out, text, at, 8, 1, 3);
    if (letter == 'N')
        sandbox_fail(out->box, "the escape '\\N' is not supported");
    str_add_text(out, SIMPLE[letter] ? SIMPLE[letter] : "\\");
    return at + (SIMPLE[letter] != NULL);
}

size_t literal_read_string(sandbox *box, py_str text, py_value *out) {
    str_builder content = {.box = box};
    for (size_t at = 1; at < text.length;) {
        if (text.bytes[at] == *text.bytes) {
            *out = py_text(str_built(&content));
            return at + 1;
        }
        if (text.bytes[at] == '\\')
            at = add_escape(&content, text, at + 1);
        else
            str_add_character(&content, str_next(text, &at));
    }
    sandbox_fail(box, "a string has no closing quote");
}
