/* The parts of Parquet's metadata that reading needs. The numbers are those of parquet.thrift. A
 * function here breaks its cursor if the bytes are not valid. */
#pragma once

#include "data/readers/parquet/cursor.h"

typedef enum parquet_type {
    PARQUET_BOOLEAN,
    PARQUET_INT32,
    PARQUET_INT64,
    PARQUET_INT96,
    PARQUET_FLOAT,
    PARQUET_DOUBLE,
    PARQUET_BYTE_ARRAY,
    PARQUET_FIXED_LEN_BYTE_ARRAY
} parquet_type;

typedef enum parquet_repetition {
    PARQUET_REQUIRED,
    PARQUET_OPTIONAL,
    PARQUET_REPEATED
} parquet_repetition;

/* What a logical type, or an older converted type, adds to a field's physical type. */
typedef enum parquet_annotation {
    ANNOTATION_NONE,
    ANNOTATION_TEXT,
    ANNOTATION_JSON,
    ANNOTATION_UNSIGNED,
    ANNOTATION_DECIMAL,
    ANNOTATION_LIST,
    ANNOTATION_MAP
} parquet_annotation;

typedef enum parquet_codec {
    CODEC_UNCOMPRESSED = 0,
    CODEC_SNAPPY = 1,
    CODEC_GZIP = 2,
    CODEC_ZSTD = 6
} parquet_codec;

typedef enum parquet_encoding {
    ENCODING_PLAIN = 0,
    ENCODING_PLAIN_DICTIONARY = 2,
    ENCODING_RLE = 3,
    ENCODING_BIT_PACKED = 4,
    ENCODING_DELTA_BINARY_PACKED = 5,
    ENCODING_DELTA_LENGTH_BYTE_ARRAY = 6,
    ENCODING_DELTA_BYTE_ARRAY = 7,
    ENCODING_RLE_DICTIONARY = 8,
    ENCODING_BYTE_STREAM_SPLIT = 9
} parquet_encoding;

typedef enum parquet_page_type {
    PAGE_DATA,
    PAGE_INDEX,
    PAGE_DICTIONARY,
    PAGE_DATA_V2
} parquet_page_type;

/* Each list is a number of structs, and a cursor at the first. */
typedef struct parquet_footer {
    size_t element_count;
    byte_cursor elements;
    size_t row_group_count;
    byte_cursor row_groups;
    bool is_encrypted;
} parquet_footer;

typedef struct parquet_element {
    byte_cursor name;
    parquet_type type;
    parquet_repetition repetition;
    parquet_annotation annotation;
    int32_t child_count; /* 0 in a leaf */
} parquet_element;

typedef struct parquet_row_group {
    int64_t rows;
    size_t chunk_count;
    byte_cursor chunks;
} parquet_row_group;

/* The pages of one column in one row group. */
typedef struct parquet_chunk {
    parquet_codec codec;
    int64_t entries; /* values and nulls */
    int64_t offset;
    bool is_in_other_file;
} parquet_chunk;

typedef struct parquet_page_header {
    parquet_page_type type;
    int32_t plain_bytes;
    int32_t stored_bytes;
    bool has_checksum;
    uint32_t checksum; /* CRC-32 of the stored bytes */
    int32_t entries;
    parquet_encoding encoding;
    /* In version 1: */
    parquet_encoding definition_encoding;
    parquet_encoding repetition_encoding;
    /* In version 2, where the levels come first and are not compressed: */
    int32_t definition_bytes;
    int32_t repetition_bytes;
    bool is_compressed;
} parquet_page_header;

parquet_footer parquet_read_footer(byte_cursor *in);
parquet_element parquet_read_element(byte_cursor *in);
parquet_row_group parquet_read_row_group(byte_cursor *in);
parquet_chunk parquet_read_chunk(byte_cursor *in);
parquet_page_header parquet_read_page_header(byte_cursor *in);
