/* Jinja's filters for sequences and dicts, and the search among all filters. */
#include "template/builtins/filters.h"

#include <ctype.h>

#include "template/builtins/attributes.h"
#include "template/builtins/letter_case.h"
#include "template/builtins/predicates.h"
#include "template/builtins/scalar_filters.h"
#include "template/values/operators.h"
#include "template/values/output.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2, MOST_INDEX_DIGITS = 9 };

/* A part of an attribute's path: an index if it is all digits. */
static py_value path_key(py_str part) {
    int64_t index = 0;
    for (size_t at = 0; at < part.length; at++) {
        if (at == MOST_INDEX_DIGITS || !isdigit((uint8_t)part.bytes[at]))
            return py_text(part);
        index = index * 10 + (part.bytes[at] - '0');
    }
    return part.length > 0 ? py_int(index) : py_text(part);
}

/* Follows a filter's `attribute`, such as "function.name". An absent one gives the item itself. */
static py_value follow(sandbox *box, py_value item, py_value path) {
    if (path.type != PY_STR)
        return py_is_absent(path) ? item : attribute_get_item(box, item, path);
    py_str rest = path.text;
    for (size_t dot; (dot = str_find(box, rest, str_of("."))) != STR_NOT_FOUND;) {
        item = attribute_get_item(box, item, path_key(str_slice(rest, 0, dot)));
        rest = str_from(rest, dot + 1);
    }
    return attribute_get_item(box, item, path_key(rest));
}

/* The items as the values of pairs, whose keys are what they are compared by. */
static py_dict with_keys(sandbox *box, py_value x, py_value path, py_value is_case_sensitive) {
    py_value items = py_iterate(box, x);
    py_pair *pairs = sandbox_allocate(box, items.count, sizeof *pairs);
    sandbox_step(box, items.count);
    for (size_t i = 0; i < items.count; i++) {
        py_value key = follow(box, py_at(items, i), path);
        if (key.type == PY_STR && !py_is_true(is_case_sensitive))
            key = py_text(letter_case_change(box, key.text, CASE_LOWER));
        pairs[i] = (py_pair){.key = key, .value = py_at(items, i)};
    }
    return (py_dict){.pairs = pairs, .count = items.count, .capacity = items.count};
}

static py_value values_of(sandbox *box, py_type type, const py_dict *keyed) {
    py_list list = {0};
    for (size_t i = 0; i < keyed->count; i++)
        py_append(box, &list, keyed->pairs[i].value);
    return py_sequence(type, list);
}

static py_value sort(const builtin_call *call) {
    py_value path = call->arguments[2];
    if (path.type == PY_STR && str_find(call->box, path.text, str_of(",")) != STR_NOT_FOUND)
        sandbox_fail(call->box, "'sort' by several attributes is not supported");
    py_dict keyed = with_keys(call->box, call->self, path, call->arguments[1]);
    py_sort(call->box, keyed.pairs, keyed.count, py_is_true(call->arguments[0]));
    return values_of(call->box, PY_LIST, &keyed);
}

static py_value items_of(const builtin_call *call) {
    if (call->self.type == PY_UNDEFINED)
        return (py_value){.type = PY_GENERATOR};
    if (call->self.type != PY_DICT)
        py_fail_type(call->box, call->self, "a dict");
    return py_sequence(PY_GENERATOR, attribute_list_items(call->box, call->self.dict));
}

static py_value sort_dict(const builtin_call *call) {
    sandbox *box = call->box;
    py_require_defined(box, call->self);
    py_str by = py_as_str(box, builtin_argument(call, 1, py_text(str_of("key"))));
    int place = str_index_in(by, "key value");
    if (place < 0)
        sandbox_fail(box, "'dictsort' sorts by key or value, not by '%.*s'", STR_SHOWN(by));
    py_dict keyed = with_keys(box, items_of(call), py_int(place), call->arguments[0]);
    py_sort(box, keyed.pairs, keyed.count, py_is_true(call->arguments[2]));
    return values_of(box, PY_LIST, &keyed);
}

static py_value unique(const builtin_call *call) {
    py_dict keyed = with_keys(call->box, call->self, call->arguments[1], call->arguments[0]);
    py_dict seen = {0};
    for (size_t i = 0; i < keyed.count; i++)
        if (!py_find(call->box, &seen, keyed.pairs[i].key))
            py_insert(call->box, &seen, keyed.pairs[i].key, keyed.pairs[i].value);
    return values_of(call->box, PY_GENERATOR, &seen);
}

static py_value extreme(const builtin_call *call) {
    py_dict keyed = with_keys(call->box, call->self, call->arguments[1], call->arguments[0]);
    if (keyed.count == 0)
        return py_undefined(str_of("item of an empty sequence"));
    py_pair best = keyed.pairs[0];
    for (size_t i = 1; i < keyed.count; i++)
        if (py_apply(call->box, (py_operator)call->variant, keyed.pairs[i].key, best.key).integer)
            best = keyed.pairs[i];
    return best.value;
}

static py_value length(const builtin_call *call) {
    return py_int((int64_t)py_length(call->box, call->self));
}

static py_value to_list(const builtin_call *call) {
    py_value items = py_iterate(call->box, call->self);
    if (items.type == PY_RANGE)
        return py_slice(call->box, items, py_none(), py_none(), py_none());
    items.type = PY_LIST;
    return items;
}

static py_value item_at(const builtin_call *call) {
    py_value item = py_undefined(str_of("item of an empty sequence"));
    py_value all = call->self.type == PY_STR ? call->self : to_list(call);
    py_subscript(call->box, all, py_int(call->variant), &item);
    return item;
}

static py_value reverse(const builtin_call *call) {
    py_value all = call->self.type == PY_STR ? call->self : to_list(call);
    py_value reversed = py_slice(call->box, all, py_none(), py_none(), py_int(-1));
    if (all.type != PY_STR && call->self.type != PY_GENERATOR)
        reversed.type = PY_GENERATOR;
    return reversed;
}

static py_value join(const builtin_call *call) {
    py_value items = py_iterate(call->box, call->self);
    marked_output out = {.text = {.box = call->box}};
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0)
            output_print(&out, call->arguments[0]);
        output_print(&out, follow(call->box, py_at(items, i), call->arguments[1]));
    }
    return output_to_value(&out);
}

static py_value sum(const builtin_call *call) {
    py_value items = py_iterate(call->box, call->self);
    py_value total = builtin_argument(call, 1, py_int(0));
    sandbox_step(call->box, items.count);
    for (size_t i = 0; i < items.count; i++)
        total = py_apply(call->box, PY_ADD, total,
                         follow(call->box, py_at(items, i), call->arguments[0]));
    return total;
}

/* Removes the first of the arguments, which says `what`, and gives it. */
static py_value shift(sandbox *box, py_arguments *arguments, const char *what) {
    if (arguments->count == 0)
        sandbox_fail(box, "a filter lacks the name of %s", what);
    arguments->count--;
    return *arguments->items++;
}

/* The items that `map` and `select` go through: of whatever is false, none. */
static py_value items_if_true(const builtin_call *call) {
    py_value items = {.type = PY_LIST};
    if (py_is_true(call->self))
        items = py_iterate(call->box, call->self);
    sandbox_step(call->box, items.count);
    return items;
}

static py_value map(const builtin_call *call) {
    sandbox *box = call->box;
    py_arguments rest = *call->given;
    const py_value *path = py_find(box, &rest.keywords, py_text(str_of("attribute")));
    const py_value *otherwise = py_find(box, &rest.keywords, py_text(str_of("default")));
    const template_builtin *filter =
        path && rest.count == 0
            ? NULL
            : filter_require(box, py_as_str(box, shift(box, &rest, "a filter")));
    py_value items = items_if_true(call);
    py_list list = {0};
    for (size_t i = 0; i < items.count; i++) {
        py_value item = filter ? builtin_apply(box, filter, py_at(items, i), &rest)
                               : follow(box, py_at(items, i), *path);
        if (!filter && item.type == PY_UNDEFINED && otherwise && otherwise->type != PY_NONE)
            item = *otherwise;
        py_append(box, &list, item);
    }
    return py_sequence(PY_GENERATOR, list);
}

static py_value select_items(const builtin_call *call) {
    sandbox *box = call->box;
    py_arguments rest = *call->given;
    py_value path = call->variant & BY_ATTRIBUTE ? shift(box, &rest, "an attribute") : py_none();
    const template_builtin *test =
        rest.count > 0 ? predicate_require(box, py_as_str(box, shift(box, &rest, "a test"))) : NULL;
    py_value items = items_if_true(call);
    py_list list = {0};
    for (size_t i = 0; i < items.count; i++) {
        py_value tested = follow(box, py_at(items, i), path);
        bool passes = py_is_true(test ? builtin_apply(box, test, tested, &rest) : tested);
        if (passes != (call->variant & REJECTS))
            py_append(box, &list, py_at(items, i));
    }
    return py_sequence(PY_GENERATOR, list);
}

static const template_builtin SEQUENCE_FILTERS[] = {
    {"length", length, ""},
    {"count", length, ""},
    {"list", to_list, ""},
    {"items", items_of, ""},
    {"first", item_at, "", 0, 0},
    {"last", item_at, "", 0, -1},
    {"reverse", reverse, ""},
    {"join", join, "d attribute"},
    {"sum", sum, "attribute start"},
    {"sort", sort, "reverse case_sensitive attribute"},
    {"dictsort", sort_dict, "case_sensitive by reverse"},
    {"unique", unique, "case_sensitive attribute"},
    {"min", extreme, "case_sensitive attribute", 0, PY_LESS},
    {"max", extreme, "case_sensitive attribute", 0, PY_GREATER},
    {"map", map},
    {"select", select_items},
    {"reject", select_items, NULL, 0, REJECTS},
    {"selectattr", select_items, NULL, 0, BY_ATTRIBUTE},
    {"rejectattr", select_items, NULL, 0, BY_ATTRIBUTE | REJECTS},
    {0}};

const template_builtin *filter_find(py_str name) {
    const template_builtin *filter = builtin_find(SCALAR_FILTERS, name);
    return filter ? filter : builtin_find(SEQUENCE_FILTERS, name);
}

const template_builtin *filter_require(sandbox *box, py_str name) {
    const template_builtin *filter = filter_find(name);
    if (!filter)
        sandbox_fail(box, "the filter '%.*s' is not supported", STR_SHOWN(name));
    return filter;
}
