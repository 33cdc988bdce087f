/* Parses a template. */
#pragma once

#include "template/jinja/syntax.h"

/* The first statement of a template in valid UTF-8, or NULL if it is empty. */
const jinja_statement *jinja_parse(sandbox *box, py_str source);
