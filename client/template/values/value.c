/* Python's rules for truth, length, equality, order and iteration. */
#include "template/values/value.h"

py_value py_new_dict(sandbox *box) {
    return (py_value){.type = PY_DICT, .dict = SANDBOX_NEW(box, py_dict, 0)};
}

py_value py_tuple_of_two(sandbox *box, py_value first, py_value second) {
    py_value both[] = {first, second};
    return (py_value){.type = PY_TUPLE, .count = 2, .items = sandbox_copy(box, both, sizeof both)};
}

const char *py_type_name(py_value x) {
    static const char *const NAMES[] = {
        [PY_UNDEFINED] = "undefined",   [PY_NONE] = "None",
        [PY_BOOL] = "a bool",           [PY_INT] = "an int",
        [PY_FLOAT] = "a float",         [PY_STR] = "a str",
        [PY_LIST] = "a list",           [PY_TUPLE] = "a tuple",
        [PY_RANGE] = "a range",         [PY_VIEW] = "a dict's view",
        [PY_GENERATOR] = "a generator", [PY_DICT] = "a dict",
        [PY_NAMESPACE] = "a namespace", [PY_OBJECT] = "a function or loop"};
    return NAMES[x.type];
}

void py_require_defined(sandbox *box, py_value x) {
    if (x.type == PY_UNDEFINED)
        sandbox_fail(box, "'%.*s' is undefined", STR_SHOWN(x.text));
}

void py_fail_type(sandbox *box, py_value x, const char *expected) {
    py_require_defined(box, x);
    sandbox_fail(box, "expected %s, but found %s", expected, py_type_name(x));
}

py_str py_as_str(sandbox *box, py_value x) {
    if (x.type != PY_STR)
        py_fail_type(box, x, "a str");
    return x.text;
}

int64_t py_as_int(sandbox *box, py_value x) {
    if (!py_is_integer(x))
        py_fail_type(box, x, "an int");
    return x.integer;
}

double py_as_float(sandbox *box, py_value x) {
    if (!py_is_number(x))
        py_fail_type(box, x, "a number");
    return x.type == PY_FLOAT ? x.real : (double)x.integer;
}

bool py_is_true(py_value x) {
    switch (x.type) {
    case PY_UNDEFINED:
    case PY_NONE:
        return false;
    case PY_BOOL:
    case PY_INT:
        return x.integer != 0;
    case PY_FLOAT:
        return x.real != 0;
    case PY_STR:
        return x.text.length > 0;
    case PY_DICT:
        return x.dict->count > 0;
    default:
        return x.type == PY_GENERATOR || !py_has_items(x) || x.count > 0;
    }
}

size_t py_length(sandbox *box, py_value x) {
    if (x.type == PY_UNDEFINED)
        return 0;
    if (x.type == PY_STR)
        return str_count(box, x.text);
    if (x.type == PY_DICT)
        return x.dict->count;
    if (x.type == PY_GENERATOR || !py_has_items(x))
        py_fail_type(box, x, "something with a length");
    return x.count;
}

/* The number of equal items with which two sequences begin. */
static size_t count_equal_items(sandbox *box, py_value a, py_value b) {
    sandbox_enter(box);
    size_t i = 0;
    while (i < a.count && i < b.count && py_equals(box, py_at(a, i), py_at(b, i)))
        i++;
    sandbox_leave(box);
    return i;
}

static bool dicts_are_equal(sandbox *box, const py_dict *a, const py_dict *b) {
    sandbox_enter(box);
    bool is_equal = a->count == b->count;
    for (size_t i = 0; is_equal && a != b && i < a->count; i++) {
        const py_value *other = py_find(box, b, a->pairs[i].key);
        is_equal = other && py_equals(box, a->pairs[i].value, *other);
    }
    sandbox_leave(box);
    return is_equal;
}

bool py_equals(sandbox *box, py_value a, py_value b) {
    sandbox_step(box, 1);
    if (py_is_integer(a) && py_is_integer(b))
        return a.integer == b.integer;
    if (py_is_number(a) && py_is_number(b))
        return py_as_float(box, a) == py_as_float(box, b);
    if (a.type != b.type)
        return false;
    switch (a.type) {
    case PY_UNDEFINED:
    case PY_NONE:
        return true;
    case PY_STR:
        if (a.text.length == b.text.length)
            sandbox_step_over(box, a.text.length);
        return str_equals(a.text, b.text);
    case PY_DICT:
        return dicts_are_equal(box, a.dict, b.dict);
    case PY_NAMESPACE:
        return a.dict == b.dict;
    case PY_OBJECT:
        return a.object == b.object;
    default:
        return a.count == b.count && count_equal_items(box, a, b) == a.count;
    }
}

bool py_is_less(sandbox *box, py_value a, py_value b) {
    sandbox_step(box, 1);
    if (py_is_integer(a) && py_is_integer(b))
        return a.integer < b.integer;
    if (py_is_number(a) && py_is_number(b))
        return py_as_float(box, a) < py_as_float(box, b);
    if (a.type == PY_STR && b.type == PY_STR) {
        size_t shorter = a.text.length < b.text.length ? a.text.length : b.text.length;
        sandbox_step_over(box, shorter);
        int order = memcmp(a.text.bytes, b.text.bytes, shorter);
        return order < 0 || (order == 0 && a.text.length < b.text.length);
    }
    if (a.type == b.type && (a.type == PY_LIST || a.type == PY_TUPLE)) {
        size_t i = count_equal_items(box, a, b);
        sandbox_enter(box);
        bool is_less = i < b.count && (i == a.count || py_is_less(box, a.items[i], b.items[i]));
        sandbox_leave(box);
        return is_less;
    }
    py_require_defined(box, a);
    py_require_defined(box, b);
    sandbox_fail(box, "%s and %s have no order", py_type_name(a), py_type_name(b));
}

py_value py_iterate(sandbox *box, py_value x) {
    if (py_has_items(x))
        return x;
    py_list list = {0};
    if (x.type == PY_DICT) {
        for (size_t i = 0; i < x.dict->count; i++)
            py_append(box, &list, x.dict->pairs[i].key);
    } else if (x.type == PY_STR) {
        for (size_t start = 0, end = 0; start < x.text.length; start = end) {
            str_next(x.text, &end);
            py_append(box, &list, py_text(str_slice(x.text, start, end)));
        }
    } else if (x.type != PY_UNDEFINED) {
        py_fail_type(box, x, "something to iterate over");
    }
    return py_sequence(PY_LIST, list);
}

void py_append(sandbox *box, py_list *list, py_value item) {
    sandbox_step(box, 1);
    list->items = sandbox_reserve(box, list->items, &list->capacity, list->count + 1, sizeof item);
    list->items[list->count++] = item;
}

py_value *py_find(sandbox *box, const py_dict *dict, py_value key) {
    sandbox_step(box, dict->count / 8);
    for (size_t i = 0; i < dict->count; i++) {
        const py_value *other = &dict->pairs[i].key;
        if (key.type == PY_STR && (other->type != PY_STR || other->text.length != key.text.length))
            continue;
        if (py_equals(box, *other, key))
            return &dict->pairs[i].value;
    }
    return NULL;
}

void py_insert(sandbox *box, py_dict *dict, py_value key, py_value item) {
    if (key.type == PY_LIST || key.type == PY_DICT)
        py_fail_type(box, key, "a key that can be hashed");
    sandbox_step(box, 1);
    dict->pairs =
        sandbox_reserve(box, dict->pairs, &dict->capacity, dict->count + 1, sizeof(py_pair));
    dict->pairs[dict->count++] = (py_pair){.key = key, .value = item};
}

void py_set(sandbox *box, py_dict *dict, py_value key, py_value item) {
    py_value *place = py_find(box, dict, key);
    if (place)
        *place = item;
    else
        py_insert(box, dict, key, item);
}

/* A merge sort, since qsort is not stable and would leak at a failed comparison. */
static void sort_with(sandbox *box, py_pair *pairs, size_t count, py_pair *spare,
                      bool is_descending) {
    if (count < 2)
        return;
    size_t half = count / 2;
    sort_with(box, pairs, half, spare, is_descending);
    sort_with(box, pairs + half, count - half, spare, is_descending);
    memcpy(spare, pairs, half * sizeof *pairs);
    for (size_t left = 0, right = half, to = 0; left < half; to++) {
        bool takes_right =
            right < count && (is_descending ? py_is_less(box, spare[left].key, pairs[right].key)
                                            : py_is_less(box, pairs[right].key, spare[left].key));
        pairs[to] = takes_right ? pairs[right++] : spare[left++];
    }
}

void py_sort(sandbox *box, py_pair *pairs, size_t count, bool is_descending) {
    sort_with(box, pairs, count, sandbox_allocate(box, count / 2, sizeof *pairs), is_descending);
}
