/* Decodes the levels and values of a Parquet page, one at a time. Bytes that are not valid break a
 * decoder's cursor `in`, and what it gives is then harmless. */
#pragma once

#include "data/readers/parquet/metadata.h"

/* The hybrid of run-length encoding and bit packing, for levels and dictionary indices. Set `in`
 * and `width`, which is at most 32. */
typedef struct rle_decoder {
    byte_cursor in;
    unsigned width;
    uint64_t run_length;
    uint64_t run_done;
    bool is_packed;
    byte_cursor packed;
    uint32_t repeated;
} rle_decoder;

uint32_t rle_next(rle_decoder *self);

/* DELTA_BINARY_PACKED. */
typedef struct delta_decoder {
    byte_cursor in;
    uint64_t miniblock_count; /* in a block */
    uint64_t miniblock_length;
    uint64_t count;
    uint64_t done;
    uint64_t last; /* value */
    uint64_t least_delta;
    byte_cursor widths; /* of the block's further miniblocks */
    unsigned width;
    byte_cursor packed;
} delta_decoder;

typedef struct parquet_value {
    const uint8_t *bytes; /* of a byte array */
    uint64_t number;      /* a byte array's length; or the bits of any other value */
} parquet_value;

/* Set the fields up to `joined`, and call values_begin. */
typedef struct value_decoder {
    byte_cursor in;
    parquet_type type; /* not INT96 or FIXED_LEN_BYTE_ARRAY */
    parquet_encoding encoding;
    const parquet_value *dictionary;
    size_t dictionary_count;
    uint8_t *joined; /* for DELTA_BYTE_ARRAY, room for as many bytes as `in` has */

    uint64_t joined_length;
    uint64_t done;
    rle_decoder runs;
    delta_decoder integers; /* or the lengths of byte arrays */
    delta_decoder prefixes;
} value_decoder;

/* False if the encoding is not known, or is not one for the type. */
bool values_begin(value_decoder *self);

/* A byte array lasts until the next call. */
parquet_value values_next(value_decoder *self);
