/* A template's variables, in nested scopes. */
#pragma once

#include "template/values/value.h"

typedef struct jinja_scope {
    sandbox *box;
    struct jinja_scope *outer;
    struct jinja_scope *spare; /* an inner scope that has ended, to be used again */
    py_dict variables;
    bool is_captured; /* by a macro, which may outlast the block */
} jinja_scope;

/* Opens a scope inside another. A loop's passes reuse one, so that they take no memory. */
jinja_scope *variables_open(jinja_scope *outer);
void variables_close(jinja_scope *self);

/* Keeps a scope and those around it from being reused. */
jinja_scope *variables_capture(jinja_scope *self);

void variables_set(jinja_scope *self, py_str name, py_value x);

/* The innermost variable of a name, or else the global function, or else what is undefined. */
py_value variables_get(const jinja_scope *self, py_str name);
