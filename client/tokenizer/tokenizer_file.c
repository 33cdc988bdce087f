/* Finds the vocab and the merges in a tokenizer.json, and has jansson parse only the rest. As a
 * tree, the tables of a large vocabulary would take seconds and hundreds of megabytes. */
#include "tokenizer/tokenizer_file.h"

#include <string.h>
#include <xxhash.h>

#include "common/files/python_json.h"

typedef struct json_member {
    text_buffer key;
    json_table value;
} json_member;

/* Passes over an object's next member. False after the last, and at bad syntax, which jansson will
 * report. */
static bool next_member(hp_ctx *c, json_scanner *members, json_member *out) {
    out->key.length = 0;
    return (json_scanner_take(members, '{') || json_scanner_take(members, ',')) &&
           json_scanner_read_string(c, members, &out->key) && json_scanner_take(members, ':') &&
           json_scanner_skip(members, &out->value.text, &out->value.most_items);
}

/* If the member has this key, makes `out` its value if that begins with `bracket`, and otherwise
 * all zeros. So of a key that comes twice the last counts. */
static void take_if_named(const json_member *member, const char *key, char bracket,
                          json_table *out) {
    if (member->key.length == strlen(key) && memcmp(member->key.bytes, key, strlen(key)) == 0)
        *out = *member->value.text.at == bracket ? member->value : (json_table){0};
}

static void find_tables(hp_ctx *c, tokenizer_file *self) {
    json_scanner whole = {.at = self->reader.text, .end = self->reader.text + self->reader.length};
    json_table model = {0};
    json_member member = {0};
    while (next_member(c, &whole, &member))
        take_if_named(&member, "model", '{', &model);
    while (model.text.at && next_member(c, &model.text, &member)) {
        take_if_named(&member, "vocab", '{', &self->vocab);
        take_if_named(&member, "merges", '[', &self->merges);
    }
    memory_free(c, member.key.bytes);
}

static size_t count_line_feeds(const char *start, const char *end) {
    size_t count = 0;
    for (; (start = memchr(start, '\n', (size_t)(end - start))); start++)
        count++;
    return count;
}

/* Copies the text from `*from` to the end of a table, but of the table only its brackets and line
 * feeds, so that an error after it has its line. */
static void copy_without(hp_ctx *c, text_buffer *out, const char **from, json_scanner table) {
    if (!table.at)
        return;
    size_t lines = count_line_feeds(table.at, table.end);
    if (!text_buffer_add(c, out, *from, (size_t)(table.at + 1 - *from)) ||
        !text_buffer_add(c, out, " ", 1) || !text_buffer_reserve(c, out, lines))
        return;
    memset(out->bytes + out->length, '\n', lines);
    out->length += lines;
    *from = table.end - 1;
}

static bool parse_settings(hp_ctx *c, tokenizer_file *self) {
    const char *from = self->reader.text;
    const char *end = from + self->reader.length;
    bool has_vocab_first = (uintptr_t)self->vocab.text.at < (uintptr_t)self->merges.text.at;
    text_buffer rest = {0};
    copy_without(c, &rest, &from, has_vocab_first ? self->vocab.text : self->merges.text);
    copy_without(c, &rest, &from, has_vocab_first ? self->merges.text : self->vocab.text);
    if (ctx_ok(c) && text_buffer_add(c, &rest, from, (size_t)(end - from))) {
        failure why;
        self->settings.root = python_json_parse(rest.bytes, rest.length, JSON_DECODE_INT_AS_REAL,
                                                self->settings.path, &why);
        file_check(c, self->settings.root != NULL, &why);
    }
    memory_free(c, rest.bytes);
    return ctx_ok(c) &&
           (json_is_object(self->settings.root) ||
            CTX_FAIL(c, HP_ERROR_FILE, "%s must hold a JSON object", self->settings.path));
}

bool tokenizer_file_open(hp_ctx *c, tokenizer_file *self, const char *path) {
    *self = (tokenizer_file){.settings = {.c = c, .path = path}};
    if (!text_reader_open(c, &self->reader, path) || !text_reader_fill_all(c, &self->reader))
        return false;
    self->settings.hash = XXH3_64bits(self->reader.text, self->reader.length);
    find_tables(c, self);
    return parse_settings(c, self);
}

void tokenizer_file_close(tokenizer_file *self) {
    text_reader_close(self->settings.c, &self->reader);
    config_close(&self->settings);
}

bool tokenizer_file_reject(const tokenizer_file *self, const json_scanner *table,
                           const char *expected) {
    return CTX_FAIL(self->settings.c, HP_ERROR_FILE, "%s, line %zu, is not valid JSON: %s expected",
                    self->settings.path, count_line_feeds(self->reader.text, table->at) + 1,
                    expected);
}
