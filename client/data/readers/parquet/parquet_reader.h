/* Reads the rows of a Parquet file: text, numbers, booleans, and lists, structs and maps of them.
 */
#pragma once

#include "data/readers/format_reader.h"

extern const format_reader PARQUET_READER;
