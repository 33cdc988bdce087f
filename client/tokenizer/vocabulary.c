/* Reads a vocab into one block of texts and a hash table with linear probing. */
#include "tokenizer/vocabulary.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/files/python_json.h"

enum { HEXADECIMAL = 16, SHOWN_BYTES = 60 };

/* The text's slot, or the free one where it would go. */
static uint32_t *find_slot(const bpe_vocabulary *self, const char *text, size_t length) {
    for (size_t place = XXH3_64bits(text, length);; place++) {
        uint32_t *slot = &self->slots[place & self->mask];
        if (*slot == 0)
            return slot;
        spelling found = vocabulary_text(self, *slot - 1);
        if (found.length == length && memcmp(found.bytes, text, length) == 0)
            return slot;
    }
}

int32_t vocabulary_find(const bpe_vocabulary *self, const char *text, size_t length) {
    uint32_t slot = *find_slot(self, text, length);
    return slot == 0 ? NO_TOKEN : self->entries[slot - 1].id;
}

/* Enters the last of the texts, which begins at `start`. Of a text that comes twice the last id
 * counts. */
static void enter(bpe_vocabulary *self, size_t start, int32_t id) {
    size_t length = self->texts.length - start;
    uint32_t *slot = find_slot(self, self->texts.bytes + start, length);
    if (*slot == 0)
        *slot = (uint32_t)++self->count;
    self->entries[*slot - 1] =
        (vocabulary_entry){.start = (uint32_t)start, .length = (uint32_t)length, .id = id};
    self->id_limit = (int32_t)max_i64(self->id_limit, id + 1);
    if (length > self->longest)
        self->longest = length;
}

static bool read_entry(bpe_vocabulary *self, const tokenizer_file *file, json_scanner *table) {
    hp_ctx *c = file->settings.c;
    size_t start = self->texts.length;
    if (!json_scanner_read_string(c, table, &self->texts) || !json_scanner_take(table, ':'))
        return tokenizer_file_reject(file, table, "a token and ':'");
    int32_t id;
    if (!json_scanner_read_whole(table, MOST_TOKENS - 1, &id))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: in the vocab, %.*s must be a whole number from 0 to %d, not %.*s",
                        file->settings.path,
                        (int)min_i64((int64_t)(self->texts.length - start), SHOWN_BYTES),
                        self->texts.bytes + start, MOST_TOKENS - 1,
                        (int)min_i64((int64_t)strcspn(table->at, ",}\n"), SHOWN_BYTES), table->at);
    enter(self, start, id);
    return true;
}

bool vocabulary_read(bpe_vocabulary *self, const tokenizer_file *file) {
    hp_ctx *c = file->settings.c;
    json_scanner table = file->vocab.text;
    if (!table.at || !json_scanner_take(&table, '{') || json_scanner_take(&table, '}'))
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has no vocab", file->settings.path);
    if (file->vocab.most_items > JSON_MOST_VALUES)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has %zu tokens; the limit is %d", file->settings.path,
                        file->vocab.most_items, JSON_MOST_VALUES);
    while (self->mask + 1 < 2 * file->vocab.most_items)
        self->mask = 2 * self->mask + 1;
    self->slots = memory_array(c, self->mask + 1, sizeof *self->slots);
    self->entries = memory_array(c, file->vocab.most_items, sizeof *self->entries);
    while (ctx_ok(c) && read_entry(self, file, &table) && json_scanner_take(&table, ','))
        continue;
    return ctx_ok(c) &&
           (json_scanner_take(&table, '}') || tokenizer_file_reject(file, &table, "',' or '}'"));
}

void vocabulary_destroy(hp_ctx *c, bpe_vocabulary *self) {
    memory_free(c, self->entries);
    memory_free(c, self->texts.bytes);
    memory_free(c, self->slots);
}

int vocabulary_parse_byte(spelling text) {
    static const char OPENING[] = "<0x";
    if (text.length != strlen("<0x0A>") || memcmp(text.bytes, OPENING, strlen(OPENING)) != 0)
        return -1;
    const char *digits = text.bytes + strlen(OPENING);
    bool is_byte = isxdigit((uint8_t)digits[0]) && isxdigit((uint8_t)digits[1]) && digits[2] == '>';
    return is_byte ? (int)strtol(digits, NULL, HEXADECIMAL) : -1;
}
