/* Jinja's tests. */
#include "template/builtins/predicates.h"

#include "template/builtins/letter_case.h"
#include "template/values/operators.h"
#include "template/values/print.h"

#define TYPE(name) (1 << PY_##name)

enum {
    SEQUENCES = TYPE(UNDEFINED) | TYPE(STR) | TYPE(LIST) | TYPE(TUPLE) | TYPE(RANGE) | TYPE(DICT),
    ITERABLES = SEQUENCES | TYPE(VIEW) | TYPE(GENERATOR)
};

static py_value has_type(const builtin_call *call) {
    return py_bool(call->variant & 1 << call->self.type);
}

static py_value is_bool(const builtin_call *call) {
    return py_bool(call->self.type == PY_BOOL && call->self.integer == call->variant);
}

static py_value compare(const builtin_call *call) {
    return py_apply(call->box, (py_operator)call->variant, call->self, call->arguments[0]);
}

static py_value has_remainder(const builtin_call *call) {
    py_value rest =
        py_apply(call->box, PY_MODULO, call->self, builtin_argument(call, 0, py_int(2)));
    return py_bool(py_equals(call->box, rest, py_int(call->variant)));
}

static py_value has_case(const builtin_call *call) {
    py_str text = py_to_str(call->box, call->self);
    return py_bool(letter_class_holds(call->box, text, (letter_class)call->variant));
}

static py_value is_same(const builtin_call *call) {
    py_value a = call->self;
    py_value b = call->arguments[0];
    if (a.type != b.type || a.type == PY_UNDEFINED)
        return py_bool(false);
    if (a.type == PY_LIST || a.type == PY_TUPLE)
        return py_bool(a.items == b.items && a.count == b.count);
    return py_bool(a.type == PY_DICT ? a.dict == b.dict : py_equals(call->box, a, b));
}

static py_value is_escaped(const builtin_call *call) {
    return py_bool(call->self.is_markup);
}

static const template_builtin TESTS[] = {
    {"defined", has_type, "", 0, ~TYPE(UNDEFINED)},
    {"undefined", has_type, "", 0, TYPE(UNDEFINED)},
    {"none", has_type, "", 0, TYPE(NONE)},
    {"boolean", has_type, "", 0, TYPE(BOOL)},
    {"integer", has_type, "", 0, TYPE(INT)},
    {"float", has_type, "", 0, TYPE(FLOAT)},
    {"number", has_type, "", 0, TYPE(BOOL) | TYPE(INT) | TYPE(FLOAT)},
    {"string", has_type, "", 0, TYPE(STR)},
    {"mapping", has_type, "", 0, TYPE(DICT)},
    {"sequence", has_type, "", 0, SEQUENCES},
    {"iterable", has_type, "", 0, ITERABLES},
    {"callable", has_type, "", 0, TYPE(UNDEFINED) | TYPE(OBJECT)},
    {"true", is_bool, "", 0, true},
    {"false", is_bool, "", 0, false},
    {"even", has_remainder, "", 0, 0},
    {"odd", has_remainder, "", 0, 1},
    {"divisibleby", has_remainder, "num", 1, 0},
    {"lower", has_case, "", 0, LETTERS_LOWER},
    {"upper", has_case, "", 0, LETTERS_UPPER},
    {"sameas", is_same, "other", 1},
    {"escaped", is_escaped, ""},
    {"in", compare, "seq", 1, PY_IN},
    {"==", compare, "other", 1, PY_EQUAL},
    {"eq", compare, "other", 1, PY_EQUAL},
    {"equalto", compare, "other", 1, PY_EQUAL},
    {"!=", compare, "other", 1, PY_NOT_EQUAL},
    {"ne", compare, "other", 1, PY_NOT_EQUAL},
    {"<", compare, "other", 1, PY_LESS},
    {"lt", compare, "other", 1, PY_LESS},
    {"lessthan", compare, "other", 1, PY_LESS},
    {"<=", compare, "other", 1, PY_LESS_OR_EQUAL},
    {"le", compare, "other", 1, PY_LESS_OR_EQUAL},
    {">", compare, "other", 1, PY_GREATER},
    {"gt", compare, "other", 1, PY_GREATER},
    {"greaterthan", compare, "other", 1, PY_GREATER},
    {">=", compare, "other", 1, PY_GREATER_OR_EQUAL},
    {"ge", compare, "other", 1, PY_GREATER_OR_EQUAL},
    {0}};

const template_builtin *predicate_find(py_str name) {
    return builtin_find(TESTS, name);
}

const template_builtin *predicate_require(sandbox *box, py_str name) {
    const template_builtin *test = predicate_find(name);
    if (!test)
        sandbox_fail(box, "the test '%.*s' is not supported", STR_SHOWN(name));
    return test;
}
