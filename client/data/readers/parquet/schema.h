/* The tree of a Parquet file's fields, with the levels that tell how its columns nest. */
#pragma once

#include "data/readers/format_reader.h"
#include "data/readers/parquet/metadata.h"

enum { PARQUET_MOST_FIELDS = 4096, PARQUET_MOST_DEPTH = 64 };

/* A field is followed in memory by its first child, and `next` comes after all below it. */
typedef struct parquet_field {
    parquet_element element;
    const struct parquet_field *next;
    size_t first_column; /* the leaves are the file's columns, in order */
    size_t end_column;
    uint32_t definition_level;
    uint32_t repetition_level;
    bool is_wrapper; /* its value is that of its only child, as in the two outer levels of a list */
    bool is_map;     /* it wraps a repeated pair of a text and a value */
    bool is_skipped; /* it is, or lies in, a top-level field of a type that is not read */
} parquet_field;

/* All zeros is an empty schema. */
typedef struct parquet_schema {
    parquet_field *fields; /* the first is the root */
    size_t count;
    size_t column_count;
} parquet_schema;

/* A top-level field of a type that is not read, such as a decimal, is an error if the source wants
 * it, and otherwise is skipped with a warning. The schema points into the footer's bytes. Destroy
 * it in any case. */
bool parquet_schema_read(hp_ctx *c, parquet_schema *self, const data_source *source,
                         const parquet_footer *footer);
void parquet_schema_destroy(hp_ctx *c, parquet_schema *self);

/* A field's name, for messages. */
phrase parquet_field_name(const parquet_field *self);
