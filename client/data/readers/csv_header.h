/* Finds a table's header row below its title, and the separator that the table has. */
#pragma once

#include "data/readers/csv_splitter.h"
#include "data/readers/format_reader.h"

typedef struct csv_header {
    csv_dialect dialect;
    size_t offset; /* of the row in the text; or the text's length, if every row is empty */
    int64_t line;
} csv_header;

/* `text` is the start of the file. A warning names a title that is passed over. */
bool csv_header_find(hp_ctx *c, const data_source *source, const char *text, size_t length,
                     csv_header *out);
