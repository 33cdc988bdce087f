/* Python's two ways to fill a text with values. */
#pragma once

#include "template/values/value.h"

/* `format % values`, with the conversions s, r, d, i and f. */
py_str py_format_percent(sandbox *box, py_str format, py_value values);

/* `format.format(...)`, with fields that are empty, a number or a name. */
py_str py_format_braces(sandbox *box, py_str format, const py_arguments *arguments);
