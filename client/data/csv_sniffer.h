/* Tells CSV and TSV from prose and source code that merely have commas or tabs. */
#pragma once

#include "common/text/text.h"

/* The header row of the table that a text is, or an empty phrase if it is none. A text that
 * `goes_on` may break off inside a row. */
phrase table_header_find(const char *text, bool goes_on);

/* Whether a text is a table that has no header, or none that table_header_find knows. */
bool table_has_only_rows(const char *text, bool goes_on);
