/* Jinja's tests, as in `x is string`. */
#pragma once

#include "template/builtins/builtin.h"

/* The test of this name, or NULL. */
const template_builtin *predicate_find(py_str name);

/* As predicate_find, but refuses by name a test that there is not. */
const template_builtin *predicate_require(sandbox *box, py_str name);
