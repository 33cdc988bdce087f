/* The values of a template, which behave as Python's do. Only a namespace ever changes. */
#pragma once

#include "template/values/str.h"

typedef enum py_type {
    PY_UNDEFINED, /* Jinja's: its `text` is the name that was missing */
    PY_NONE,
    PY_BOOL,
    PY_INT,
    PY_FLOAT,
    PY_STR,
    PY_LIST,
    PY_TUPLE,
    PY_RANGE,
    PY_VIEW,      /* of a dict's keys, values or items: it has a length, but no subscripts */
    PY_GENERATOR, /* what filters such as `map` give: it has no length, and is always true */
    PY_DICT,
    PY_NAMESPACE,
    PY_OBJECT /* a function, a method, a macro or `loop` */
} py_type;

typedef struct py_value {
    py_type type;
    bool is_markup; /* a str that `safe` has marked, which escapes what is added to it */
    union {
        int64_t integer; /* also of a bool */
        double real;
        struct {
            py_str text;
            const struct output_marks *marks; /* of a macro's or block's output, or NULL */
        };
        struct { /* from PY_LIST to PY_GENERATOR */
            size_t count;
            union {
                const struct py_value *items;
                int64_t first; /* of a range */
            };
            int64_t step;
        };
        struct py_dict *dict; /* also of a namespace */
        struct py_object *object;
    };
} py_value;

typedef struct py_pair {
    py_value key;
    py_value value;
} py_pair;

/* Pairs in the order of their insertion. All zeros is empty. */
typedef struct py_dict {
    py_pair *pairs;
    size_t count;
    size_t capacity;
} py_dict;

/* A list that is being built. All zeros is empty. */
typedef struct py_list {
    py_value *items;
    size_t count;
    size_t capacity;
} py_list;

typedef struct py_arguments {
    const py_value *items;
    size_t count;
    py_dict keywords;
} py_arguments;

/* The first member of an object. Either function may be NULL. */
typedef struct py_object {
    py_value (*call)(sandbox *box, struct py_object *self, const py_arguments *arguments);
    py_value (*attribute)(sandbox *box, struct py_object *self, py_str name);
} py_object;

static inline py_value py_undefined(py_str name) {
    return (py_value){.type = PY_UNDEFINED, .text = name};
}

static inline py_value py_none(void) {
    return (py_value){.type = PY_NONE};
}

static inline py_value py_bool(bool is_true) {
    return (py_value){.type = PY_BOOL, .integer = is_true};
}

static inline py_value py_int(int64_t integer) {
    return (py_value){.type = PY_INT, .integer = integer};
}

static inline py_value py_float(double real) {
    return (py_value){.type = PY_FLOAT, .real = real};
}

static inline py_value py_text(py_str text) {
    return (py_value){.type = PY_STR, .text = text};
}

static inline py_value py_sequence(py_type type, py_list list) {
    return (py_value){.type = type, .count = list.count, .items = list.items};
}

static inline py_value py_wrap(py_object *instance) {
    return (py_value){.type = PY_OBJECT, .object = instance};
}

py_value py_new_dict(sandbox *box);
py_value py_tuple_of_two(sandbox *box, py_value first, py_value second);

static inline bool py_is_integer(py_value x) {
    return x.type == PY_INT || x.type == PY_BOOL;
}

static inline bool py_is_number(py_value x) {
    return py_is_integer(x) || x.type == PY_FLOAT;
}

/* Whether `count` and py_at apply. */
static inline bool py_has_items(py_value x) {
    return x.type >= PY_LIST && x.type <= PY_GENERATOR;
}

/* Whether an optional argument was left out or is None. */
static inline bool py_is_absent(py_value x) {
    return x.type == PY_UNDEFINED || x.type == PY_NONE;
}

static inline py_value py_at(py_value sequence, size_t index) {
    return sequence.type == PY_RANGE
               ? py_int((int64_t)((uint64_t)sequence.first + index * (uint64_t)sequence.step))
               : sequence.items[index];
}

/* Python's name of the type, for messages. */
const char *py_type_name(py_value x);

/* Fails, and names what was missing, if `x` is undefined. */
void py_require_defined(sandbox *box, py_value x);

/* Fails because `x` is not what was `expected`, such as "a str". */
_Noreturn void py_fail_type(sandbox *box, py_value x, const char *expected);

/* These fail for a value of another type. */
py_str py_as_str(sandbox *box, py_value x);
int64_t py_as_int(sandbox *box, py_value x);
double py_as_float(sandbox *box, py_value x);

/* Python's bool(), len(), == and <. */
bool py_is_true(py_value x);
size_t py_length(sandbox *box, py_value x);
bool py_equals(sandbox *box, py_value a, py_value b);
bool py_is_less(sandbox *box, py_value a, py_value b);

/* What a `for` takes from `x`, as a value that py_has_items. */
py_value py_iterate(sandbox *box, py_value x);

void py_append(sandbox *box, py_list *list, py_value item);

/* The value under a key, or NULL. */
py_value *py_find(sandbox *box, const py_dict *dict, py_value key);
void py_set(sandbox *box, py_dict *dict, py_value key, py_value item);

/* As py_set, for a key that the dict does not have. */
void py_insert(sandbox *box, py_dict *dict, py_value key, py_value item);

/* Sorts pairs by their keys. Equal ones keep their order. */
void py_sort(sandbox *box, py_pair *pairs, size_t count, bool is_descending);
