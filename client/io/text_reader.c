/* Decodes text files. */
#include "io/text_reader.h"

#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

enum { SNIFFED_BYTES = 256, UNIT_BYTES = 2, UTF32_BYTES = 4, FIRST_NON_ASCII = 0x80 };
enum { HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00, SURROGATE_BITS = 10, PAST_BMP = 0x10000 };
static const int64_t READ_AT_ONCE = 256 * KIB;

static bool begins_with(const uint8_t *start, size_t length, const char *mark, size_t mark_length) {
    return length >= mark_length && memcmp(start, mark, mark_length) == 0;
}

/* UTF-16 without a mark shows in Latin text, where every other byte is zero. */
static text_encoding guess_encoding(const uint8_t *start, size_t length) {
    size_t zeros[UNIT_BYTES] = {0};
    for (size_t i = 0; i < length; i++)
        zeros[i % UNIT_BYTES] += start[i] == 0;
    size_t most_units = length / UNIT_BYTES * 3 / 4;
    if (zeros[1] > most_units && zeros[0] == 0)
        return TEXT_UTF16_LITTLE;
    return zeros[0] > most_units && zeros[1] == 0 ? TEXT_UTF16_BIG : TEXT_BYTES;
}

bool text_reader_open(hp_ctx *c, text_reader *self, const char *path) {
    *self = (text_reader){.line = 1};
    failure why;
    uint8_t start[SNIFFED_BYTES];
    if (!file_check(c, input_open(&self->file, path, &why), &why))
        return false;
    size_t length = (size_t)min_i64(self->file.size, sizeof start);
    if (!file_check(c, input_read(&self->file, 0, start, length, &why), &why))
        return false;
    if (begins_with(start, length, "\xFF\xFE\0\0", UTF32_BYTES) ||
        begins_with(start, length, "\0\0\xFE\xFF", UTF32_BYTES))
        return CTX_FAIL(c, HP_ERROR_FILE, "%s is UTF-32; save it as UTF-8", path);
    if (begins_with(start, length, "\xEF\xBB\xBF", 3)) {
        self->offset = 3;
    } else if (begins_with(start, length, "\xFF\xFE", 2) ||
               begins_with(start, length, "\xFE\xFF", 2)) {
        self->offset = UNIT_BYTES;
        self->encoding = start[0] == 0xFF ? TEXT_UTF16_LITTLE : TEXT_UTF16_BIG;
    } else {
        self->encoding = guess_encoding(start, length);
    }
    return true;
}

void text_reader_close(hp_ctx *c, text_reader *self) {
    input_close(&self->file);
    memory_free(c, self->text);
    *self = (text_reader){0};
}

static int64_t line_at(const text_reader *self, size_t position) {
    int64_t line = self->line;
    for (size_t i = 0; i < position; i++)
        line += self->text[i] == '\n';
    return line;
}

static bool reserve(hp_ctx *c, text_reader *self, size_t more) {
    if (self->text && self->length + more < self->capacity)
        return true;
    size_t capacity = 2 * self->length + more + 1;
    char *moved = memory_allocate(c, capacity);
    if (!moved)
        return false;
    if (self->text)
        memcpy(moved, self->text, self->length);
    memory_free(c, self->text);
    self->text = moved;
    self->capacity = capacity;
    return true;
}

static int32_t unit_at(const text_reader *self, const uint8_t *bytes) {
    return self->encoding == TEXT_UTF16_LITTLE ? bytes[1] << 8 | bytes[0]
                                               : bytes[0] << 8 | bytes[1];
}

static bool is_surrogate(int32_t unit, int32_t kind) {
    return unit >> SURROGATE_BITS == kind >> SURROGATE_BITS;
}

static bool decode_utf16(hp_ctx *c, text_reader *self, const uint8_t *bytes, size_t count) {
    size_t at = 0;
    for (; at + UNIT_BYTES <= count; at += UNIT_BYTES) {
        int32_t point = unit_at(self, bytes + at);
        int32_t next = at + 2 * UNIT_BYTES <= count ? unit_at(self, bytes + at + UNIT_BYTES) : 0;
        if (is_surrogate(point, HIGH_SURROGATE) && is_surrogate(next, LOW_SURROGATE)) {
            point = PAST_BMP + ((point - HIGH_SURROGATE) << SURROGATE_BITS) + next - LOW_SURROGATE;
            at += UNIT_BYTES;
        } else if (!utf8proc_codepoint_valid(point)) {
            break;
        }
        self->length += (size_t)utf8proc_encode_char(point, (uint8_t *)self->text + self->length);
    }
    return at == count || CTX_FAIL(c, HP_ERROR_FILE, "%s, line %" PRId64 ", is not valid UTF-16",
                                   self->file.path, line_at(self, self->length));
}

/* Of the end of a stretch: the bytes that mean something only with what follows. */
static size_t count_held_back(const text_reader *self, const uint8_t *bytes, size_t count) {
    if (self->encoding == TEXT_BYTES)
        return bytes[count - 1] == '\r';
    int32_t last = unit_at(self, bytes + count - UNIT_BYTES);
    return last == '\r' || is_surrogate(last, HIGH_SURROGATE) ? UNIT_BYTES : 0;
}

static void mend_line_ends(text_reader *self, size_t first) {
    char *text = self->text;
    const char *feed = memchr(text + first, '\n', self->length - first);
    if (self->ends == LINE_ENDS_UNKNOWN && feed)
        self->ends = feed > text + first && feed[-1] == '\r' ? LINE_ENDS_CRLF : LINE_ENDS_KEPT;
    if (self->ends != LINE_ENDS_CRLF)
        return;
    size_t kept = first;
    for (size_t i = first; i < self->length; i++)
        if (text[i] != '\r' || i + 1 == self->length || text[i + 1] != '\n')
            text[kept++] = text[i];
    self->length = kept;
}

static bool append(hp_ctx *c, text_reader *self, uint8_t *bytes, size_t count) {
    failure why;
    if (!file_check(c, input_read(&self->file, self->offset, bytes, count, &why), &why))
        return false;
    if (self->offset + (int64_t)count < self->file.size)
        count -= count_held_back(self, bytes, count);
    self->offset += (int64_t)count;
    if (self->encoding != TEXT_BYTES)
        return decode_utf16(c, self, bytes, count);
    memcpy(self->text + self->length, bytes, count);
    self->length += count;
    return true;
}

bool text_reader_fill(hp_ctx *c, text_reader *self) {
    size_t count = (size_t)min_i64(self->file.size - self->offset, READ_AT_ONCE);
    size_t first = self->length;
    uint8_t *bytes = reserve(c, self, 2 * count) ? memory_allocate(c, count) : NULL;
    if (bytes && append(c, self, bytes, count))
        mend_line_ends(self, first);
    memory_free(c, bytes);
    return ctx_ok(c);
}

bool text_reader_fill_all(hp_ctx *c, text_reader *self) {
    if (self->file.size > (int64_t)TEXT_READER_LIMIT)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has %s; the limit is %s", self->file.path,
                        phrase_bytes((double)self->file.size).text,
                        phrase_bytes(TEXT_READER_LIMIT).text);
    while (text_reader_fill(c, self) && text_reader_has_more(self))
        continue;
    if (ctx_ok(c))
        self->text[self->length] = '\0';
    return ctx_ok(c);
}

void text_reader_consume(text_reader *self, size_t count) {
    if (count == 0)
        return;
    self->line = line_at(self, count);
    self->length -= count;
    memmove(self->text, self->text + count, self->length);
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

bool text_reader_check_utf8(hp_ctx *c, const text_reader *self, size_t count) {
    size_t valid = utf8_valid_length(self->text, count);
    return valid == count ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s, line %" PRId64 ", is not UTF-8 text (byte 0x%02X); if it is in another "
                    "encoding, convert it, as with iconv -f WINDOWS-1252 -t UTF-8",
                    self->file.path, line_at(self, valid), (uint8_t)self->text[valid]);
}
