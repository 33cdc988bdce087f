/* Renders a parsed template. */
#pragma once

#include "template/jinja/syntax.h"
#include "template/values/output.h"

/* Runs the statements from `first` on. The output has a mark for each generation block, and one for
 * each pass of a loop that is about a message: a dict with a role, which is the pass's item or else
 * the first such that the pass assigns. */
marked_output jinja_render(sandbox *box, const jinja_statement *first, const py_dict *variables);
