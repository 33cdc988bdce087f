/* Values as Python prints them. */
#pragma once

#include "template/values/value.h"

/* Python's str(). What is undefined gives an empty text. */
py_str py_to_str(sandbox *box, py_value x);

/* Adds Python's repr(). */
void py_add_repr(str_builder *out, py_value x);

/* The text of `x` with HTML's special characters escaped, unless it is markup already. */
py_value py_escape(sandbox *box, py_value x);
