/* The methods of a str. */
#pragma once

#include "template/builtins/builtin.h"

extern const template_builtin STR_METHODS[];

/* Python's str.replace. A negative count replaces all. */
py_str str_methods_replace(sandbox *box, py_str text, py_str old, py_str replacement,
                           int64_t count);

/* Python's str.splitlines. */
py_list str_methods_split_lines(sandbox *box, py_str text, bool keeps_ends);
