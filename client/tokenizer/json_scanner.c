/* Finds where JSON's values end, and reads strings and whole numbers. The few strings that have an
 * escape are left to jansson. */
#include "tokenizer/json_scanner.h"

#include <jansson.h>

#include "common/text/encoding.h"

enum { DECIMAL = 10 };

static bool is_space(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static const char *skip_space(const char *at, const char *end) {
    while (at < end && is_space(*at))
        at++;
    return at;
}

bool json_scanner_take(json_scanner *self, char sign) {
    self->at = skip_space(self->at, self->end);
    bool is_next = self->at < self->end && *self->at == sign;
    self->at += is_next;
    return is_next;
}

/* The quote that closes a string whose first byte is at `at`, or `end`. `is_plain` is cleared if
 * the string has an escape or a control character. */
static const char *find_closing_quote(const char *at, const char *end, bool *is_plain) {
    for (; at < end && *at != '"'; at++) {
        if (*at != '\\' && (uint8_t)*at >= ' ')
            continue;
        *is_plain = false;
        at += *at == '\\' && at + 1 < end;
    }
    return at;
}

static bool ends_value(char byte) {
    return byte == ',' || byte == '}' || byte == ']' || is_space(byte);
}

bool json_scanner_skip(json_scanner *self, json_scanner *value, size_t *items) {
    const char *start = skip_space(self->at, self->end);
    const char *end = self->end;
    size_t depth = 0;
    size_t commas = 0;
    for (const char *at = start; at < end; at++) {
        if (depth == 0 && ends_value(*at)) {
            *value = (json_scanner){.at = start, .end = at};
            *items = commas + 1;
            self->at = at;
            return true;
        }
        if (*at == ' ')
            continue;
        if (*at == '"' && (at = find_closing_quote(at + 1, end, &(bool){true})) == end)
            break;
        commas += *at == ',' && depth == 1;
        depth += *at == '{' || *at == '[';
        depth -= *at == '}' || *at == ']';
    }
    return false;
}

static bool add_unescaped(hp_ctx *c, const char *quoted, size_t length, text_buffer *out) {
    json_t *string = json_loadb(quoted, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    bool is_added =
        string && text_buffer_add(c, out, json_string_value(string), json_string_length(string));
    json_decref(string);
    return is_added;
}

bool json_scanner_read_string(hp_ctx *c, json_scanner *self, text_buffer *out) {
    if (!json_scanner_take(self, '"'))
        return false;
    const char *start = self->at;
    bool is_plain = true;
    const char *quote = find_closing_quote(start, self->end, &is_plain);
    if (quote == self->end)
        return false;
    size_t length = (size_t)(quote - start);
    self->at = quote + 1;
    if (!is_plain)
        return add_unescaped(c, start - 1, length + 2, out);
    return utf8_valid_length(start, length) == length && text_buffer_add(c, out, start, length);
}

bool json_scanner_read_whole(json_scanner *self, int32_t most, int32_t *out) {
    self->at = skip_space(self->at, self->end);
    const char *at = self->at;
    int64_t number = 0;
    for (; at < self->end && *at >= '0' && *at <= '9' && number <= most; at++)
        number = number * DECIMAL + (*at - '0');
    if (at == self->at || number > most || (at < self->end && !ends_value(*at)))
        return false;
    self->at = at;
    *out = (int32_t)number;
    return true;
}
