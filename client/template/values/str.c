/* Walks, searches and builds texts, and counts the steps that it takes. */
#include "template/values/str.h"

#include <utf8proc.h>

static bool is_continuation(char byte) {
    return (byte & 0xC0) == 0x80;
}

int str_index_in(py_str word, const char *words) {
    for (int index = 0; *words; index++) {
        size_t length = strcspn(words, " ");
        if (str_equals(word, (py_str){.bytes = words, .length = length}))
            return index;
        words += length + (words[length] == ' ');
    }
    return -1;
}

int32_t str_next(py_str text, size_t *at) {
    int32_t character;
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text.bytes + *at,
                                               (utf8proc_ssize_t)(text.length - *at), &character);
    *at += (size_t)max_i64(length, 1);
    return character;
}

int32_t str_previous(py_str text, size_t *at) {
    do
        --*at;
    while (*at > 0 && is_continuation(text.bytes[*at]));
    return str_next(text, &(size_t){*at});
}

size_t str_count(sandbox *box, py_str text) {
    sandbox_step_over(box, text.length);
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++)
        count += !is_continuation(text.bytes[at]);
    return count;
}

size_t str_offset(sandbox *box, py_str text, size_t index) {
    size_t at = 0;
    while (at < text.length && (is_continuation(text.bytes[at]) || index-- > 0))
        at++;
    sandbox_step_over(box, at);
    return at;
}

size_t str_find(sandbox *box, py_str text, py_str part) {
    const char *found = memmem(text.bytes, text.length, part.bytes, part.length);
    sandbox_step_over(box, found ? (size_t)(found - text.bytes) + part.length : text.length);
    return found ? (size_t)(found - text.bytes) : STR_NOT_FOUND;
}

size_t str_find_last(sandbox *box, py_str text, py_str part) {
    for (size_t end = text.length + 1; end-- > part.length;) {
        sandbox_step_over(box, part.length);
        if (str_ends_with(str_slice(text, 0, end), part))
            return end - part.length;
    }
    return STR_NOT_FOUND;
}

size_t str_common_length(py_str a, py_str b) {
    size_t at = 0;
    while (at < a.length && at < b.length && a.bytes[at] == b.bytes[at])
        at++;
    while (at > 0 && at < a.length && is_continuation(a.bytes[at]))
        at--;
    return at;
}

bool str_is_space(int32_t character) {
    if (character < 0x80)
        return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
    utf8proc_category_t category = utf8proc_category(character);
    return character == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

static bool is_stripped(sandbox *box, py_str character, const py_str *characters) {
    sandbox_step(box, 1);
    return characters ? str_find(box, *characters, character) != STR_NOT_FOUND
                      : str_is_space(str_next(character, &(size_t){0}));
}

py_str str_strip(sandbox *box, py_str text, str_sides sides, const py_str *characters) {
    while ((sides & STR_LEFT) && text.length > 0) {
        size_t end = 0;
        str_next(text, &end);
        if (!is_stripped(box, str_slice(text, 0, end), characters))
            break;
        text = str_from(text, end);
    }
    while ((sides & STR_RIGHT) && text.length > 0) {
        size_t start = text.length;
        str_previous(text, &start);
        if (!is_stripped(box, str_from(text, start), characters))
            break;
        text.length = start;
    }
    return text;
}

void str_check_length(sandbox *box, size_t length) {
    if (length > SANDBOX_MOST_TEXT)
        sandbox_exceed(box, "a text", SANDBOX_MOST_TEXT / MIB, "MiB");
}

void str_add(str_builder *self, py_str text) {
    size_t length = self->length + text.length;
    str_check_length(self->box, length);
    sandbox_step_over(self->box, text.length);
    self->bytes = sandbox_reserve(self->box, self->bytes, &self->capacity, length, 1);
    memcpy(self->bytes + self->length, text.bytes, text.length);
    self->length = length;
}

void str_add_text(str_builder *self, const char *text) {
    str_add(self, str_of(text));
}

void str_add_character(str_builder *self, int32_t character) {
    uint8_t bytes[4];
    size_t length = (size_t)utf8proc_encode_char(character, bytes);
    str_add(self, (py_str){.bytes = (const char *)bytes, .length = length});
}

void str_add_repeated(str_builder *self, py_str text, int64_t count) {
    if (text.length == 0 || count <= 0)
        return;
    str_check_length(self->box, text.length * (size_t)min_i64(count, SANDBOX_MOST_TEXT + 1));
    for (int64_t i = 0; i < count; i++)
        str_add(self, text);
}
