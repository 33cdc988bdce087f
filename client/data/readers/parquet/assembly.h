/* Puts a row of a Parquet file together from its columns, as a JSON object. */
#pragma once

#include "data/readers/parquet/column.h"

/* Takes the next row's entries from `columns`, which has one for each leaf of the schema. The row
 * is for json_decref, and is not whole after an error. */
json_t *parquet_assemble_row(hp_ctx *c, const data_source *source, const parquet_schema *schema,
                             parquet_column *columns);
