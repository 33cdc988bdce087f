/* Reads a text file in chunks, decodes them and normalizes their line ends. */
#include "io/text_reader.h"

#include <inttypes.h>
#include <string.h>

#include "common/array.h"

static const int64_t READ_AT_ONCE = 256 * KIB;

static bool reject_encoding(hp_ctx *c, const text_reader *self, const failure *why) {
    return CTX_FAIL(c, HP_ERROR_FILE, "%s %s", self->file.path, why->text);
}

/* Copies the bytes at `offset`. */
static bool peek(hp_ctx *c, const text_reader *self, char *bytes, size_t count) {
    failure why;
    if (!self->decompressor)
        return file_check(c, input_read(&self->file, self->offset, bytes, count, &why), &why);
    memcpy(bytes, self->ahead, count);
    return true;
}

/* Moves `offset`. Decompression stays a byte more than a chunk ahead, to tell which is the last. */
static bool advance(hp_ctx *c, text_reader *self, size_t count) {
    self->offset += (int64_t)count;
    if (!self->decompressor)
        return true;
    size_t kept = (size_t)(self->size - self->offset);
    memmove(self->ahead, self->ahead + count, kept);
    self->size += (int64_t)decompressor_read(c, self->decompressor, self->ahead + kept,
                                             (size_t)READ_AT_ONCE + 1 - kept);
    return ctx_ok(c);
}

static bool open_file(hp_ctx *c, text_reader *self, const char *path) {
    *self = (text_reader){.line = 1};
    failure why;
    bool is_open = input_open(&self->file, path, &why);
    self->size = self->file.size;
    return file_check(c, is_open, &why);
}

static bool read_encoding(hp_ctx *c, text_reader *self) {
    failure why;
    char start[TEXT_ENCODING_START];
    size_t length = (size_t)min_i64(self->size, sizeof start);
    if (!peek(c, self, start, length))
        return false;
    self->encoding = text_find_encoding(start, length, &why);
    return self->encoding ? advance(c, self, self->encoding->mark_length)
                          : reject_encoding(c, self, &why);
}

bool text_reader_open(hp_ctx *c, text_reader *self, const char *path) {
    return open_file(c, self, path) && read_encoding(c, self);
}

bool text_reader_open_decompressed(hp_ctx *c, text_reader *self, const char *path) {
    if (!open_file(c, self, path) || !decompressor_open(c, &self->file, &self->decompressor))
        return false;
    if (self->decompressor) {
        self->size = 0;
        self->ahead = memory_allocate(c, (size_t)READ_AT_ONCE + 1);
    }
    return ctx_ok(c) && advance(c, self, 0) && read_encoding(c, self);
}

void text_reader_close(hp_ctx *c, text_reader *self) {
    decompressor_close(c, self->decompressor);
    input_close(&self->file);
    memory_free(c, self->ahead);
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
    size_t capacity = array_grown_capacity(self->capacity, self->length + more + 1);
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

static void normalize_line_ends(text_reader *self, size_t first) {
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

/* Decodes the next `count` bytes, with `bytes` as their buffer. A character or a CRLF that the
 * chunk's end cuts in two is left for the next chunk. */
static bool append(hp_ctx *c, text_reader *self, char *bytes, size_t count) {
    failure why;
    text_decoded decoded;
    char *end = self->text + self->length;
    if (!peek(c, self, bytes, count))
        return false;
    if (!text_decode(self->encoding, bytes, count, end, &decoded, &why))
        return reject_encoding(c, self, &why);
    bool is_last = self->offset + (int64_t)count == self->size;
    if (!is_last && decoded.length > 0 && end[decoded.length - 1] == '\r') {
        decoded.length--;
        decoded.taken -= self->encoding->unit_bytes;
    }
    self->length += decoded.length;
    if (is_last ? decoded.taken == count : decoded.taken > 0)
        return advance(c, self, decoded.taken);
    return CTX_FAIL(c, HP_ERROR_FILE, "%s, line %" PRId64 ", is not valid %s", self->file.path,
                    line_at(self, self->length), self->encoding->name);
}

bool text_reader_fill(hp_ctx *c, text_reader *self) {
    size_t count = (size_t)min_i64(self->size - self->offset, READ_AT_ONCE);
    size_t first = self->length;
    char *bytes = reserve(c, self, TEXT_DECODED_GROWTH * count) ? memory_allocate(c, count) : NULL;
    if (bytes && append(c, self, bytes, count))
        normalize_line_ends(self, first);
    memory_free(c, bytes);
    return ctx_ok(c);
}

bool text_reader_fill_all(hp_ctx *c, text_reader *self) {
    if (self->file.size > (int64_t)TEXT_READER_LIMIT)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has %s; the limit is %s", self->file.path,
                        phrase_bytes((double)self->file.size).text,
                        phrase_bytes(TEXT_READER_LIMIT).text);
    reserve(c, self,
            (size_t)(self->size + TEXT_DECODED_GROWTH * min_i64(self->size, READ_AT_ONCE)));
    while (ctx_ok(c) && text_reader_fill(c, self) && text_reader_has_more(self))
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

bool text_reader_refill(hp_ctx *c, text_reader *self, size_t count, const char *lacking) {
    text_reader_consume(self, count);
    if (self->length > TEXT_READER_LIMIT)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s, line %" PRId64 ", goes on for %s without %s",
                        self->file.path, self->line, phrase_bytes(TEXT_READER_LIMIT).text, lacking);
    return text_reader_fill(c, self);
}

bool text_reader_check_utf8(hp_ctx *c, const text_reader *self, size_t count) {
    size_t valid = utf8_valid_length(self->text, count);
    return valid == count ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s, line %" PRId64 ", is not UTF-8 text (byte 0x%02X); if it is in another "
                    "encoding, convert it, as with iconv -f WINDOWS-1252 -t UTF-8",
                    self->file.path, line_at(self, valid), (uint8_t)self->text[valid]);
}
