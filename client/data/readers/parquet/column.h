/* Reads one column of a Parquet file as a series of entries, with one page in memory. */
#pragma once

#include "data/readers/parquet/codecs.h"
#include "data/readers/parquet/decoders.h"
#include "data/readers/parquet/schema.h"
#include "io/file.h"

/* The most bytes that the pages and dictionaries of all columns may have together. */
#define PARQUET_PAGES_LIMIT (1024 * MIB)

/* What the columns of a file share. */
typedef struct parquet_pages {
    const data_source *source;
    input_file file;
    parquet_codecs codecs;
    size_t bytes; /* in memory */
} parquet_pages;

/* Memory that counts toward PARQUET_PAGES_LIMIT. */
typedef struct page_buffer {
    void *bytes;
    size_t size;
} page_buffer;

/* Set the first two fields. */
typedef struct parquet_column {
    parquet_pages *pages;
    const parquet_field *leaf;

    parquet_chunk rest; /* of the chunk, after the page at hand */
    page_buffer dictionary_page;
    page_buffer dictionary;
    page_buffer page;
    page_buffer joined;
    int32_t entries_left; /* in the page, with the entry at hand */
    rle_decoder repetitions;
    rle_decoder definitions;
    value_decoder values;

    bool has_entry; /* whose levels these are: */
    uint32_t repetition_level;
    uint32_t definition_level;
} parquet_column;

/* Goes to the column's chunk in the next row group. */
bool parquet_column_begin(hp_ctx *c, parquet_column *self, parquet_chunk chunk);
void parquet_column_destroy(hp_ctx *c, parquet_column *self);

/* Reads the levels of the next entry, unless it has. False at the chunk's end, or after an error.
 */
bool parquet_column_peek(hp_ctx *c, parquet_column *self);

/* Takes the entry that was peeked at. If it has a value, that lasts until the next peek. */
parquet_value parquet_column_take(hp_ctx *c, parquet_column *self);

/* Records that the file is damaged in this column. False. */
bool parquet_column_reject(hp_ctx *c, const parquet_column *self, const char *detail);
