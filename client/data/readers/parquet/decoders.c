/* Implements Parquet's encodings. Each keeps its place in the page, so none needs memory for the
 * values that it has yet to give. */
#include "data/readers/parquet/decoders.h"

#include <limits.h>
#include <string.h>

enum { PACKED_GROUP = 8, MOST_INDEX_BITS = 32, MOST_DELTA_BITS = 64 };

static void pass_on_failure(byte_cursor *outer, const byte_cursor *inner) {
    if (inner->is_broken)
        cursor_break(outer);
}

/* A page's last packed bytes may lack their padding. */
static byte_cursor take_packed(byte_cursor *in, uint64_t count, unsigned width) {
    uint64_t bytes = count / PACKED_GROUP * width;
    return cursor_take(in, bytes < in->left ? bytes : in->left);
}

/* ---- Run-length encoding and bit packing ---- */

static void begin_run(rle_decoder *self) {
    uint64_t header = cursor_varint(&self->in);
    if (header > UINT32_MAX)
        cursor_break(&self->in);
    self->is_packed = header & 1;
    self->run_length = (header >> 1) * (self->is_packed ? PACKED_GROUP : 1);
    self->run_done = 0;
    if (self->is_packed)
        self->packed = take_packed(&self->in, self->run_length, self->width);
    else
        self->repeated = (uint32_t)cursor_fixed(&self->in, (self->width + CHAR_BIT - 1) / CHAR_BIT);
}

uint32_t rle_next(rle_decoder *self) {
    while (self->run_done == self->run_length && !self->in.is_broken)
        begin_run(self);
    uint64_t index = self->run_done++;
    if (!self->is_packed)
        return self->repeated;
    uint32_t value = (uint32_t)cursor_packed(&self->packed, index, self->width);
    pass_on_failure(&self->in, &self->packed);
    return value;
}

/* ---- Deltas ---- */

static delta_decoder delta_begin(byte_cursor in) {
    uint64_t block_length = cursor_varint(&in);
    uint64_t miniblock_count = cursor_varint(&in);
    uint64_t count = cursor_varint(&in);
    uint64_t first = (uint64_t)cursor_zigzag(&in);
    uint64_t length = miniblock_count > 0 ? block_length / miniblock_count : 0;
    if (length == 0 || length % PACKED_GROUP != 0 || block_length > INT32_MAX || count > INT32_MAX)
        cursor_break(&in);
    return (delta_decoder){.in = in,
                           .miniblock_count = miniblock_count,
                           .miniblock_length = length,
                           .count = count,
                           .last = first};
}

static void begin_miniblock(delta_decoder *self) {
    if (self->widths.left == 0) {
        self->least_delta = (uint64_t)cursor_zigzag(&self->in);
        self->widths = cursor_take(&self->in, self->miniblock_count);
    }
    self->width = (unsigned)cursor_fixed(&self->widths, 1);
    if (self->width > MOST_DELTA_BITS)
        cursor_break(&self->in);
    self->packed = take_packed(&self->in, self->miniblock_length, self->width);
}

/* Sums wrap around, as the format says. */
static uint64_t delta_next(delta_decoder *self) {
    if (self->done == self->count)
        cursor_break(&self->in);
    if (self->in.is_broken || self->done++ == 0) /* the first value is in the header */
        return self->last;
    uint64_t index = (self->done - 2) % self->miniblock_length;
    if (index == 0)
        begin_miniblock(self);
    self->last += self->least_delta + cursor_packed(&self->packed, index, self->width);
    pass_on_failure(&self->in, &self->packed);
    return self->last;
}

/* Begins a series of deltas at `in`, and moves that to what follows the series. */
static delta_decoder delta_take(byte_cursor *in) {
    delta_decoder start = delta_begin(*in);
    delta_decoder end = start;
    for (uint64_t done = 1; done < end.count && !end.in.is_broken; done += end.miniblock_length)
        begin_miniblock(&end);
    *in = end.in;
    return start;
}

/* ---- Values ---- */

static size_t bytes_of(parquet_type type) {
    return type == PARQUET_INT64 || type == PARQUET_DOUBLE ? sizeof(uint64_t) : sizeof(uint32_t);
}

/* A page of nothing but nulls may have no bytes at all, so an error waits for the first value. */
bool values_begin(value_decoder *self) {
    byte_cursor *in = &self->in;
    switch (self->encoding) {
    case ENCODING_PLAIN:
        return true;
    case ENCODING_PLAIN_DICTIONARY:
    case ENCODING_RLE_DICTIONARY:
        self->runs.width = (unsigned)cursor_fixed(in, 1);
        if (self->runs.width > MOST_INDEX_BITS)
            cursor_break(in);
        self->runs.in = *in;
        return true;
    case ENCODING_RLE:
        self->runs.width = 1;
        self->runs.in = cursor_take(in, cursor_fixed(in, sizeof(uint32_t)));
        return self->type == PARQUET_BOOLEAN;
    case ENCODING_DELTA_BINARY_PACKED:
        self->integers = delta_begin(*in);
        return self->type == PARQUET_INT32 || self->type == PARQUET_INT64;
    case ENCODING_DELTA_BYTE_ARRAY:
        self->prefixes = delta_take(in);
        self->integers = delta_take(in);
        return self->type == PARQUET_BYTE_ARRAY;
    case ENCODING_DELTA_LENGTH_BYTE_ARRAY:
        self->integers = delta_take(in);
        return self->type == PARQUET_BYTE_ARRAY;
    case ENCODING_BYTE_STREAM_SPLIT:
        return self->type != PARQUET_BOOLEAN && self->type != PARQUET_BYTE_ARRAY;
    default:
        return false;
    }
}

static parquet_value take_bytes(byte_cursor *in, uint64_t length) {
    byte_cursor taken = cursor_take(in, length);
    return (parquet_value){.bytes = taken.at, .number = taken.left};
}

static parquet_value next_plain(value_decoder *self) {
    byte_cursor *in = &self->in;
    if (self->type == PARQUET_BYTE_ARRAY)
        return take_bytes(in, cursor_fixed(in, sizeof(uint32_t)));
    if (self->type == PARQUET_BOOLEAN)
        return (parquet_value){.number = cursor_packed(in, self->done++, 1)};
    return (parquet_value){.number = cursor_fixed(in, bytes_of(self->type))};
}

static uint32_t next_in_runs(value_decoder *self) {
    uint32_t value = rle_next(&self->runs);
    pass_on_failure(&self->in, &self->runs.in);
    return value;
}

static uint64_t next_in_deltas(value_decoder *self, delta_decoder *series) {
    uint64_t value = delta_next(series);
    pass_on_failure(&self->in, &series->in);
    return value;
}

static parquet_value next_from_dictionary(value_decoder *self) {
    uint32_t index = next_in_runs(self);
    if (index < self->dictionary_count)
        return self->dictionary[index];
    cursor_break(&self->in);
    return (parquet_value){0};
}

/* A value is a prefix of the last, and a suffix. So none is longer than all suffixes together. */
static parquet_value next_with_prefix(value_decoder *self) {
    uint32_t prefix = (uint32_t)next_in_deltas(self, &self->prefixes);
    parquet_value suffix = take_bytes(&self->in, (uint32_t)next_in_deltas(self, &self->integers));
    if (prefix > self->joined_length)
        cursor_break(&self->in);
    if (self->in.is_broken)
        return (parquet_value){0};
    memcpy(self->joined + prefix, suffix.bytes, suffix.number);
    self->joined_length = prefix + suffix.number;
    return (parquet_value){.bytes = self->joined, .number = self->joined_length};
}

/* The page has the first bytes of all its values, then the second bytes, and so on. */
static parquet_value next_from_streams(value_decoder *self) {
    size_t bytes = bytes_of(self->type);
    size_t count = self->in.left / bytes;
    parquet_value value = {0};
    if (self->done >= count)
        cursor_break(&self->in);
    for (size_t i = 0; i < bytes && !self->in.is_broken; i++)
        value.number |= (uint64_t)self->in.at[i * count + self->done] << (CHAR_BIT * i);
    self->done++;
    return value;
}

parquet_value values_next(value_decoder *self) {
    if (self->in.is_broken)
        return (parquet_value){0};
    switch (self->encoding) {
    case ENCODING_PLAIN_DICTIONARY:
    case ENCODING_RLE_DICTIONARY:
        return next_from_dictionary(self);
    case ENCODING_RLE:
        return (parquet_value){.number = next_in_runs(self)};
    case ENCODING_DELTA_BINARY_PACKED:
        return (parquet_value){.number = next_in_deltas(self, &self->integers)};
    case ENCODING_DELTA_LENGTH_BYTE_ARRAY:
        return take_bytes(&self->in, (uint32_t)next_in_deltas(self, &self->integers));
    case ENCODING_DELTA_BYTE_ARRAY:
        return next_with_prefix(self);
    case ENCODING_BYTE_STREAM_SPLIT:
        return next_from_streams(self);
    default:
        return next_plain(self);
    }
}
