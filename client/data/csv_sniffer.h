/* Tells CSV and TSV from prose and source code that merely have commas or tabs. */
#pragma once

#include "common/text/text.h"

/* The header row of the table that a text is, or an empty phrase if it is none. A text that
 * `goes_on` may break off inside a row. */
phrase csv_find_header(const char *text, bool goes_on);

/* Whether a text is a table that has no header, or none that csv_find_header knows. */
bool csv_has_only_rows(const char *text, bool goes_on);
