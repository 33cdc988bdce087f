/* Tells what a data file holds, from its name and its first bytes. */
#pragma once

#include "runtime/context.h"

typedef enum data_format {
    FORMAT_UNKNOWN, /* a name that is not usual for data, such as that of source code */
    FORMAT_TEXT,
    FORMAT_JSON_LINES, /* or any other series of JSON values, or an array of them */
    FORMAT_TABLE,      /* CSV or TSV */
    FORMAT_BINARY,     /* a container or a compression that is not read */
    FORMAT_PARQUET
} data_format;

/* What a path's suffix suggests, in any letter case, and before a suffix such as .gz. No suffix is
 * FORMAT_TEXT. */
data_format data_format_of_name(const char *path);

/* Migration. FORMAT_JSON_LINES or FORMAT_TEXT, by the last suffix alone, as in release 0.1.0. */
data_format data_format_as_in_0_1(const char *path);

/* Reads a file's start, and gives FORMAT_TEXT or a format that data_reader_open takes. For a file
 * in any other it records an error that names the format, and says how to convert it. `columns`
 * is NULL, or the names that the user has given and then NULL. */
data_format data_format_detect(hp_ctx *c, const char *path, const char *const *columns);
