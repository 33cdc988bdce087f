/* The variable `loop`, which takes a `for` through its items. */
#pragma once

#include "template/jinja/syntax.h"
#include "template/jinja/variables.h"

typedef struct jinja_loop jinja_loop;

/* Evaluates what a `for` goes through. The loop is then before its first item. */
jinja_loop *loop_start(jinja_scope *variables, const jinja_statement *node);

/* Gives the next item that passes the condition of the `for`, if there is one. */
bool loop_advance(jinja_loop *self, py_value *item);

/* Ends the loop, so that it no longer needs its scope. */
void loop_end(jinja_loop *self);

py_value loop_as_value(jinja_loop *self);
