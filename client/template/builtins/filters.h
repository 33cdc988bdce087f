/* Jinja's filters, as in `x | trim`. */
#pragma once

#include "template/builtins/builtin.h"

/* The filter of this name, or NULL. */
const template_builtin *filter_find(py_str name);

/* As filter_find, but refuses by name a filter that there is not. */
const template_builtin *filter_require(sandbox *box, py_str name);
