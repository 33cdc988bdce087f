/* Tells CSV and TSV from prose and source code that merely have commas or tabs. */
#pragma once

#include <stdbool.h>

/* Whether a text is a table with a header row. One that `goes_on` may break off inside a row. */
bool csv_has_header(const char *text, bool goes_on);

/* Whether a text is a table of which only one column has a usual name. That is too little evidence
 * against a file's suffix, but standard input has none. */
bool csv_has_one_known_column(const char *text, bool goes_on);

/* Whether a text is a table that has no header, or none that csv_has_header knows. */
bool csv_has_only_rows(const char *text, bool goes_on);
