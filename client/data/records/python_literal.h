/* A list as Python prints it, which is what pandas and `datasets` write into a table's cell. */
#pragma once

#include <jansson.h>

/* Reads lists and dicts of strings, numbers, None, True and False, as repr() writes them. A list of
 * dicts may lack its commas, as NumPy's does. NULL for any other text, or for lack of memory. */
json_t *python_literal_parse(const char *text, size_t length);
