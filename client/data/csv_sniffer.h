/* Tells CSV and TSV from prose and source code that merely have commas or tabs. */
#pragma once

#include <stdbool.h>

/* Whether a text is a table with a header row. One that `goes_on` may break off inside a row. */
bool csv_has_header(const char *text, bool goes_on);

/* Whether a text's first line is the header of a table whose one column is "text". */
bool csv_has_only_text_column(const char *text);

/* Whether a text is a table that has no header, or none that csv_has_header knows. */
bool csv_has_only_rows(const char *text, bool goes_on);
