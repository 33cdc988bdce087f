/* Reads CSV and TSV, as spreadsheets and scripts write them. */
#pragma once

#include "data/readers/format_reader.h"

extern const format_reader CSV_READER;
