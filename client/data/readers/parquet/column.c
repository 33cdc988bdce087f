/* Loads the pages of a column's chunk one after another, and starts their decoders. */
#include "data/readers/parquet/column.h"

#include <inttypes.h>
#include <zlib.h>

/* A page's header does not give its own length. It is long only if it has statistics of long texts.
 */
static const size_t USUAL_HEADER_BYTES = 1 * KIB;
static const size_t MOST_HEADER_BYTES = 16 * MIB;
enum { HEADER_GROWTH = 4 };

bool parquet_column_reject(hp_ctx *c, const parquet_column *self, const char *detail) {
    const data_source *source = self->pages->source;
    return CTX_FAIL(c, HP_ERROR_FILE,
                    "%s is damaged near row %" PRId64 ", in the column \"%s\": %s", source->path,
                    source->position, parquet_field_name(self->leaf).text, detail);
}

static bool reject_encoding(hp_ctx *c, const parquet_column *self, parquet_encoding encoding) {
    phrase name = encoding == ENCODING_BIT_PACKED ? phrase_format("BIT_PACKED")
                                                  : phrase_format("number %u", encoding);
    return CTX_FAIL(c, HP_ERROR_FILE,
                    "%s has Parquet's encoding %s in the column \"%s\", which is not supported; "
                    "write it with PLAIN or a dictionary",
                    self->pages->source->path, name.text, parquet_field_name(self->leaf).text);
}

static void release(hp_ctx *c, parquet_pages *pages, page_buffer *buffer) {
    memory_free(c, buffer->bytes);
    pages->bytes -= buffer->size;
    *buffer = (page_buffer){0};
}

/* Replaces a buffer with a new one. */
static bool allocate(hp_ctx *c, parquet_pages *pages, page_buffer *buffer, size_t size) {
    release(c, pages, buffer);
    if (pages->bytes + size > PARQUET_PAGES_LIMIT)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s, row %" PRId64 ", has pages of %s, and the limit is %s; write it with "
                        "smaller row groups",
                        pages->source->path, pages->source->position,
                        phrase_bytes((double)(pages->bytes + size)).text,
                        phrase_bytes(PARQUET_PAGES_LIMIT).text);
    buffer->bytes = memory_allocate(c, size);
    buffer->size = buffer->bytes ? size : 0;
    pages->bytes += buffer->size;
    return ctx_ok(c);
}

static byte_cursor cursor_of(page_buffer buffer) {
    return (byte_cursor){.at = buffer.bytes, .left = buffer.size};
}

static size_t bytes_left(const parquet_column *self) {
    return (size_t)max_i64(self->pages->file.size - self->rest.offset, 0);
}

static bool read_bytes(hp_ctx *c, parquet_column *self, page_buffer *buffer, size_t count) {
    failure why;
    return allocate(c, self->pages, buffer, count) &&
           file_check(c,
                      input_read(&self->pages->file, self->rest.offset, buffer->bytes, count, &why),
                      &why);
}

static bool read_header(hp_ctx *c, parquet_column *self, parquet_page_header *out) {
    page_buffer start = {0};
    byte_cursor in = {.is_broken = true};
    for (size_t wanted = USUAL_HEADER_BYTES;
         in.is_broken && wanted <= MOST_HEADER_BYTES && start.size < bytes_left(self);
         wanted *= HEADER_GROWTH) {
        if (!read_bytes(c, self, &start, wanted < bytes_left(self) ? wanted : bytes_left(self)))
            break;
        in = cursor_of(start);
        *out = parquet_read_page_header(&in);
    }
    self->rest.offset += (int64_t)(start.size - in.left);
    release(c, self->pages, &start);
    bool is_valid = !in.is_broken && (size_t)out->stored_bytes <= bytes_left(self) &&
                    out->type <= PAGE_DATA_V2 && (out->stored_bytes > 0 || out->entries == 0);
    return ctx_ok(c) && (is_valid || parquet_column_reject(c, self, "a page has no valid header"));
}

static bool decompress(hp_ctx *c, const parquet_column *self, const parquet_page_header *header,
                       byte_cursor stored, page_buffer plain) {
    if (header->has_checksum && crc32_z(0, stored.at, stored.left) != header->checksum)
        return parquet_column_reject(c, self, "a page fails its checksum");
    const parquet_codecs *codecs = &self->pages->codecs;
    parquet_codec codec = header->is_compressed ? self->rest.codec : CODEC_UNCOMPRESSED;
    size_t level_bytes = (size_t)header->repetition_bytes + (size_t)header->definition_bytes;
    byte_cursor levels = cursor_take(&stored, level_bytes);
    uint8_t *out = plain.bytes;
    return (level_bytes <= plain.size &&
            parquet_decompress(codecs, CODEC_UNCOMPRESSED, levels, out, level_bytes) &&
            parquet_decompress(codecs, codec, stored, out + level_bytes,
                               plain.size - level_bytes)) ||
           parquet_column_reject(c, self, "a page cannot be decompressed");
}

static bool read_body(hp_ctx *c, parquet_column *self, const parquet_page_header *header,
                      page_buffer *out) {
    page_buffer stored = {0};
    if (allocate(c, self->pages, out, (size_t)header->plain_bytes) &&
        read_bytes(c, self, &stored, (size_t)header->stored_bytes))
        decompress(c, self, header, cursor_of(stored), *out);
    release(c, self->pages, &stored);
    return ctx_ok(c);
}

static bool load_dictionary(hp_ctx *c, parquet_column *self, const parquet_page_header *header) {
    if (header->encoding != ENCODING_PLAIN && header->encoding != ENCODING_PLAIN_DICTIONARY)
        return reject_encoding(c, self, header->encoding);
    size_t count = (size_t)header->entries;
    if (!read_body(c, self, header, &self->dictionary_page) ||
        !allocate(c, self->pages, &self->dictionary, count * sizeof(parquet_value)))
        return false;
    value_decoder plain = {.in = cursor_of(self->dictionary_page),
                           .type = self->leaf->element.type,
                           .encoding = ENCODING_PLAIN};
    parquet_value *values = self->dictionary.bytes;
    for (size_t i = 0; i < count && !plain.in.is_broken; i++)
        values[i] = values_next(&plain);
    return !plain.in.is_broken || parquet_column_reject(c, self, "a dictionary is cut short");
}

/* Takes the levels that go up to `highest` off the front of a page. In version 1 they begin with
 * their length, unless there are none. */
static rle_decoder take_levels(byte_cursor *page, parquet_page_type type, int32_t bytes,
                               uint32_t highest) {
    unsigned width = 0;
    while (highest >> width)
        width++;
    bool has_length = type == PAGE_DATA && highest > 0;
    uint64_t length = has_length ? cursor_fixed(page, sizeof(uint32_t)) : (uint64_t)bytes;
    return (rle_decoder){.in = cursor_take(page, length), .width = width};
}

static bool load_data(hp_ctx *c, parquet_column *self, const parquet_page_header *header) {
    const parquet_field *leaf = self->leaf;
    bool is_v1 = header->type == PAGE_DATA;
    if (is_v1 && leaf->repetition_level > 0 && header->repetition_encoding != ENCODING_RLE)
        return reject_encoding(c, self, header->repetition_encoding);
    if (is_v1 && leaf->definition_level > 0 && header->definition_encoding != ENCODING_RLE)
        return reject_encoding(c, self, header->definition_encoding);
    if (header->entries > self->rest.entries)
        return parquet_column_reject(c, self, "its pages have more values than its metadata says");
    if (!read_body(c, self, header, &self->page))
        return false;
    byte_cursor in = cursor_of(self->page);
    self->repetitions =
        take_levels(&in, header->type, header->repetition_bytes, leaf->repetition_level);
    self->definitions =
        take_levels(&in, header->type, header->definition_bytes, leaf->definition_level);
    if (header->encoding == ENCODING_DELTA_BYTE_ARRAY &&
        !allocate(c, self->pages, &self->joined, in.left))
        return false;
    self->values =
        (value_decoder){.in = in,
                        .type = leaf->element.type,
                        .encoding = header->encoding,
                        .dictionary = self->dictionary.bytes,
                        .dictionary_count = self->dictionary.size / sizeof(parquet_value),
                        .joined = self->joined.bytes};
    self->entries_left = header->entries;
    self->rest.entries -= header->entries;
    return values_begin(&self->values) || reject_encoding(c, self, header->encoding);
}

static bool load_page(hp_ctx *c, parquet_column *self) {
    parquet_page_header header = {0};
    if (!read_header(c, self, &header))
        return false;
    if (header.type != PAGE_INDEX)
        (header.type == PAGE_DICTIONARY ? load_dictionary : load_data)(c, self, &header);
    self->rest.offset += header.stored_bytes;
    return ctx_ok(c);
}

bool parquet_column_begin(hp_ctx *c, parquet_column *self, parquet_chunk chunk) {
    const char *path = self->pages->source->path;
    parquet_column_destroy(c, self);
    *self = (parquet_column){.pages = self->pages, .leaf = self->leaf, .rest = chunk};
    if (chunk.is_in_other_file)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s only describes other Parquet files; give those instead", path);
    return parquet_codecs_load(c, &self->pages->codecs, chunk.codec, path);
}

void parquet_column_destroy(hp_ctx *c, parquet_column *self) {
    release(c, self->pages, &self->dictionary_page);
    release(c, self->pages, &self->dictionary);
    release(c, self->pages, &self->page);
    release(c, self->pages, &self->joined);
}

bool parquet_column_peek(hp_ctx *c, parquet_column *self) {
    if (self->has_entry || !ctx_ok(c))
        return ctx_ok(c);
    while (self->entries_left == 0)
        if (self->rest.entries == 0 || !load_page(c, self))
            return false;
    const parquet_field *leaf = self->leaf;
    self->repetition_level = leaf->repetition_level > 0 ? rle_next(&self->repetitions) : 0;
    self->definition_level = leaf->definition_level > 0 ? rle_next(&self->definitions) : 0;
    self->has_entry = !self->repetitions.in.is_broken && !self->definitions.in.is_broken &&
                      self->repetition_level <= leaf->repetition_level &&
                      self->definition_level <= leaf->definition_level;
    return self->has_entry || parquet_column_reject(c, self, "a page's levels are not valid");
}

parquet_value parquet_column_take(hp_ctx *c, parquet_column *self) {
    self->has_entry = false;
    self->entries_left--;
    if (self->definition_level < self->leaf->definition_level)
        return (parquet_value){0};
    parquet_value value = values_next(&self->values);
    if (self->values.in.is_broken)
        parquet_column_reject(c, self, "a page's values are not valid");
    return value;
}
