/* Opens and reuses scopes, and looks names up in them. */
#include "template/jinja/variables.h"

#include "template/builtins/globals.h"

jinja_scope *variables_open(jinja_scope *outer) {
    jinja_scope *self = outer->spare;
    if (!self)
        return SANDBOX_NEW(outer->box, jinja_scope, .box = outer->box, .outer = outer);
    outer->spare = NULL;
    self->variables.count = 0;
    return self;
}

void variables_close(jinja_scope *self) {
    if (!self->is_captured)
        self->outer->spare = self;
}

jinja_scope *variables_capture(jinja_scope *self) {
    for (jinja_scope *each = self; each && !each->is_captured; each = each->outer)
        each->is_captured = true;
    return self;
}

void variables_set(jinja_scope *self, py_str name, py_value x) {
    py_set(self->box, &self->variables, py_text(name), x);
}

py_value variables_get(const jinja_scope *self, py_str name) {
    sandbox *box = self->box;
    for (; self; self = self->outer) {
        const py_value *found = py_find(box, &self->variables, py_text(name));
        if (found)
            return *found;
        sandbox_step(box, 1);
    }
    const template_builtin *function = builtin_find(GLOBAL_FUNCTIONS, name);
    return function ? builtin_bind(box, function, py_none()) : py_undefined(name);
}
