/* The numbers and strings in a template's tags. Each function gives the length of the literal with
 * which `text` begins. */
#pragma once

#include "template/values/value.h"

/* `text` begins with a digit. After a dot, as in `rows.0.1`, only an integer is read. */
size_t literal_read_number(sandbox *box, py_str text, bool follows_dot, py_value *out);

/* `text` begins with a quote. */
size_t literal_read_string(sandbox *box, py_str text, py_value *out);
