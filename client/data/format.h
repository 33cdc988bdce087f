/* Tells what a data file holds, from its name and its first bytes. */
#pragma once

#include "runtime/context.h"

typedef enum data_format {
    FORMAT_UNKNOWN, /* a name that is not usual for data, such as that of source code */
    FORMAT_TEXT,
    FORMAT_JSON_LINES,
    FORMAT_TABLE, /* CSV or TSV */
    FORMAT_BINARY /* compressed, or a binary container of records */
} data_format;

/* What a path's suffix suggests, in any letter case. No suffix is FORMAT_TEXT. */
data_format data_format_of_name(const char *path);

/* Reads a file's start, and gives FORMAT_TEXT or FORMAT_JSON_LINES. For a file in any other format
 * it records an error that names the format, and says how to convert it. */
data_format data_format_detect(hp_ctx *c, const char *path);
