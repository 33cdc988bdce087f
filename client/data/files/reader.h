/* Reads the records of a data file as JSON values, one at a time, whatever the file's format. */
#pragma once

#include <jansson.h>

#include "data/files/format.h"

typedef struct data_reader data_reader;

/* Opens a file in the format that data_format_detect has given, which is not FORMAT_TEXT. `columns`
 * is NULL, or a list that ends in NULL of the names that the user has asked for; they help to find
 * a table's header. NULL after recording an error. */
data_reader *data_reader_open(hp_ctx *c, const char *path, data_format format,
                              const char *const *columns);

/* The next record, for json_decref. NULL at the end, and after recording an error.
 *
 * Strings are valid UTF-8, and may hold NUL. Integers stay integers, and one that 64 bits cannot
 * hold is a string of its digits. NaN and Infinity are null. A JSON file may give any value. A row
 * of Parquet is an object. A row of CSV is an object of strings, with "" for an empty cell. Keys
 * keep their letter case. */
json_t *data_reader_next(hp_ctx *c, data_reader *self);

/* Where the last record began, as in "chats.csv, line 7" and "train.parquet, row 12". */
failure data_reader_place(const data_reader *self);

/* NULL is ignored. */
void data_reader_close(hp_ctx *c, data_reader *self);
