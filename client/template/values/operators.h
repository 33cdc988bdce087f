/* Python's operators, subscripts and slices. */
#pragma once

#include "template/values/value.h"

typedef enum py_operator {
    PY_ADD,
    PY_SUBTRACT,
    PY_MULTIPLY,
    PY_DIVIDE,
    PY_FLOOR_DIVIDE,
    PY_MODULO,
    PY_POWER,
    PY_CONCATENATE, /* Jinja's ~ */
    PY_EQUAL,
    PY_NOT_EQUAL,
    PY_LESS,
    PY_LESS_OR_EQUAL,
    PY_GREATER,
    PY_GREATER_OR_EQUAL,
    PY_IN,
    PY_NOT_IN
} py_operator;

/* An integer result beyond 64 bits is a failure. */
py_value py_apply(sandbox *box, py_operator operation, py_value a, py_value b);

/* Gives x[key] if there is such an item. */
bool py_subscript(sandbox *box, py_value x, py_value key, py_value *out);

/* x[start:stop:step], where a bound may be None. */
py_value py_slice(sandbox *box, py_value x, py_value start, py_value stop, py_value step);
