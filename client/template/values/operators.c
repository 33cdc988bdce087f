/* Arithmetic, comparisons, subscripts and slices, by Python's rules. */
#include "template/values/operators.h"

#include <math.h>

#include "common/math/elementary.h"
#include "template/values/format.h"
#include "template/values/output.h"
#include "template/values/print.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static bool integer_overflows(py_operator operation, int64_t a, int64_t b, int64_t *result) {
    switch (operation) {
    case PY_ADD:
        return __builtin_add_overflow(a, b, result);
    case PY_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case PY_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case PY_POWER:
        return power_overflows(a, b, result);
    default:
        if (b == -1)
            return __builtin_mul_overflow(a, operation == PY_MODULO ? 0 : -1, result);
        bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
        *result = operation == PY_MODULO ? a % b + rounds_down * b : a / b - rounds_down;
        return false;
    }
}

static double apply_to_floats(py_operator operation, double a, double b) {
    switch (operation) {
    case PY_ADD:
        return a + b;
    case PY_SUBTRACT:
        return a - b;
    case PY_MULTIPLY:
        return a * b;
    case PY_DIVIDE:
        return a / b;
    case PY_POWER:
        return math_pow(a, b);
    default: {
        double rest = fmod(a, b);
        if (rest != 0 && (rest < 0) != (b < 0))
            rest += b;
        return operation == PY_MODULO ? copysign(rest, b) : copysign(round((a - rest) / b), a / b);
    }
    }
}

static py_value apply_to_numbers(sandbox *box, py_operator operation, py_value a, py_value b) {
    bool divides = operation == PY_DIVIDE || operation == PY_FLOOR_DIVIDE || operation == PY_MODULO;
    if (divides && !py_is_true(b))
        sandbox_fail(box, "division by zero");
    if (a.type == PY_FLOAT || b.type == PY_FLOAT || operation == PY_DIVIDE ||
        (operation == PY_POWER && b.integer < 0))
        return py_float(apply_to_floats(operation, py_as_float(box, a), py_as_float(box, b)));
    int64_t result;
    if (integer_overflows(operation, a.integer, b.integer, &result))
        sandbox_fail(box, "an integer beyond 64 bits is not supported");
    return py_int(result);
}

static bool is_list_or_tuple(py_value x) {
    return x.type == PY_LIST || x.type == PY_TUPLE;
}

static py_value add_texts(sandbox *box, py_value a, py_value b) {
    if (!a.is_markup && !b.is_markup)
        return output_concatenate(box, a, b);
    py_value result = output_concatenate(box, py_escape(box, a), py_escape(box, b));
    result.is_markup = true;
    return result;
}

static py_value add_sequences(sandbox *box, py_value a, py_value b) {
    a.items = sandbox_join(box, a.items, a.count * sizeof a, b.items, b.count * sizeof b);
    a.count += b.count;
    return a;
}

static py_value repeat(sandbox *box, py_value x, int64_t times) {
    if (x.type == PY_STR) {
        str_builder out = {.box = box};
        str_add_repeated(&out, x.text, times);
        return py_text(str_built(&out));
    }
    py_list list = {0};
    for (int64_t time = 0; x.count > 0 && time < times; time++)
        for (size_t i = 0; i < x.count; i++)
            py_append(box, &list, x.items[i]);
    return py_sequence(x.type, list);
}

static py_value apply_arithmetic(sandbox *box, py_operator operation, py_value a, py_value b) {
    static const char *const SIGNS[] = {
        [PY_ADD] = "+",           [PY_SUBTRACT] = "-", [PY_MULTIPLY] = "*", [PY_DIVIDE] = "/",
        [PY_FLOOR_DIVIDE] = "//", [PY_MODULO] = "%",   [PY_POWER] = "**"};
    if (py_is_number(a) && py_is_number(b))
        return apply_to_numbers(box, operation, a, b);
    if (operation == PY_ADD && a.type == b.type && a.type == PY_STR)
        return add_texts(box, a, b);
    if (operation == PY_ADD && a.type == b.type && is_list_or_tuple(a))
        return add_sequences(box, a, b);
    if (operation == PY_MULTIPLY && py_is_integer(b) && (a.type == PY_STR || is_list_or_tuple(a)))
        return repeat(box, a, b.integer);
    if (operation == PY_MULTIPLY && py_is_integer(a) && (b.type == PY_STR || is_list_or_tuple(b)))
        return repeat(box, b, a.integer);
    if (operation == PY_MODULO && a.type == PY_STR)
        return py_text(py_format_percent(box, a.text, b));
    py_require_defined(box, a);
    py_require_defined(box, b);
    sandbox_fail(box, "'%s' cannot take %s and %s", SIGNS[operation], py_type_name(a),
                 py_type_name(b));
}

static bool contains(sandbox *box, py_value whole, py_value part) {
    if (whole.type == PY_STR)
        return str_find(box, whole.text, py_as_str(box, part)) != STR_NOT_FOUND;
    if (whole.type == PY_DICT)
        return py_find(box, whole.dict, part) != NULL;
    py_value items = py_iterate(box, whole);
    for (size_t i = 0; i < items.count; i++)
        if (py_equals(box, py_at(items, i), part))
            return true;
    return false;
}

py_value py_apply(sandbox *box, py_operator operation, py_value a, py_value b) {
    switch (operation) {
    case PY_CONCATENATE:
        return output_concatenate(box, a, b);
    case PY_EQUAL:
    case PY_NOT_EQUAL:
        return py_bool(py_equals(box, a, b) == (operation == PY_EQUAL));
    case PY_LESS:
    case PY_LESS_OR_EQUAL:
        return py_bool(py_is_less(box, a, b) || (operation != PY_LESS && py_equals(box, a, b)));
    case PY_GREATER:
    case PY_GREATER_OR_EQUAL:
        return py_bool(py_is_less(box, b, a) || (operation != PY_GREATER && py_equals(box, a, b)));
    case PY_IN:
    case PY_NOT_IN:
        return py_bool(contains(box, b, a) == (operation == PY_IN));
    default:
        return apply_arithmetic(box, operation, a, b);
    }
}

static bool has_indices(py_value x) {
    return x.type == PY_STR || x.type == PY_RANGE || is_list_or_tuple(x);
}

/* The characters [start, end) of a text. */
static py_value substring(sandbox *box, py_str text, size_t start, size_t end) {
    text = str_from(text, str_offset(box, text, start));
    return py_text(str_slice(text, 0, str_offset(box, text, end - start)));
}

bool py_subscript(sandbox *box, py_value x, py_value key, py_value *out) {
    if (x.type == PY_DICT) {
        const py_value *found = py_find(box, x.dict, key);
        if (found)
            *out = *found;
        return found != NULL;
    }
    if (!has_indices(x) || !py_is_integer(key))
        return false;
    int64_t length = (int64_t)py_length(box, x);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return false;
    *out = x.type == PY_STR ? substring(box, x.text, index, index + 1) : py_at(x, index);
    return true;
}

static int64_t slice_bound(sandbox *box, py_value given, int64_t otherwise, int64_t length,
                           int64_t step) {
    if (given.type == PY_NONE)
        return otherwise;
    int64_t index = py_as_int(box, given);
    int64_t lowest = step > 0 ? 0 : -1;
    return min_i64(max_i64(index < 0 ? index + length : index, lowest), length + lowest);
}

static py_value join_characters(sandbox *box, py_list characters) {
    str_builder out = {.box = box};
    for (size_t i = 0; i < characters.count; i++)
        str_add(&out, characters.items[i].text);
    return py_text(str_built(&out));
}

py_value py_slice(sandbox *box, py_value x, py_value start, py_value stop, py_value step) {
    if (!has_indices(x))
        py_fail_type(box, x, "something to slice");
    int64_t length = (int64_t)py_length(box, x);
    int64_t stride = step.type == PY_NONE ? 1 : py_as_int(box, step);
    if (stride == 0)
        sandbox_fail(box, "a slice's step is 0");
    stride = min_i64(max_i64(stride, -length - 1), length + 1);
    int64_t first = slice_bound(box, start, stride > 0 ? 0 : length - 1, length, stride);
    int64_t end = slice_bound(box, stop, stride > 0 ? length : -1, length, stride);
    if (stride == 1 && first < end && x.type == PY_STR)
        return substring(box, x.text, first, end);
    if (stride == 1 && first < end && x.type != PY_RANGE)
        return (py_value){.type = x.type, .count = end - first, .items = x.items + first};
    py_value items = py_iterate(box, x);
    py_list list = {0};
    for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride)
        py_append(box, &list, py_at(items, i));
    return x.type == PY_STR ? join_characters(box, list)
                            : py_sequence(x.type == PY_TUPLE ? PY_TUPLE : PY_LIST, list);
}
