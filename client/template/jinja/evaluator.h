/* Gives expressions their values. */
#pragma once

#include "template/jinja/syntax.h"
#include "template/jinja/variables.h"

py_value jinja_evaluate(jinja_scope *variables, const jinja_expression *node);

/* Applies a block's filters, which may be NULL, to its output. */
py_value jinja_apply_filters(jinja_scope *variables, const jinja_expression *filters,
                             py_value input);

/* Assigns to a name or a namespace's attribute, or unpacks into a tuple of such. */
void jinja_assign(jinja_scope *variables, const jinja_expression *target, py_value x);
