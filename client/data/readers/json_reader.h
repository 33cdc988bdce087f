/* Reads JSON Lines, records that are spread over lines, and arrays of records. */
#pragma once

#include "data/readers/format_reader.h"

extern const format_reader JSON_READER;
