/* Jinja's two ways to look into a value. Neither reaches anything but data and the methods that
 * change nothing. What is not there is undefined. */
#pragma once

#include "template/builtins/builtin.h"

/* x.name: a method or an attribute, and else an item. */
py_value attribute_get(sandbox *box, py_value x, py_str name);

/* x[key]: an item, and else a method or an attribute. */
py_value attribute_get_item(sandbox *box, py_value x, py_value key);

/* The method of this name, or NULL. */
const template_builtin *attribute_find_method(py_value x, py_str name);

/* A dict's pairs, as tuples. */
py_list attribute_list_items(sandbox *box, const py_dict *dict);
