/* Looks up attributes and items, and has the methods of dicts and lists. */
#include "template/builtins/attributes.h"

#include "template/builtins/str_methods.h"
#include "template/values/operators.h"
#include "template/values/print.h"

static py_value get(const builtin_call *call) {
    const py_value *found = py_find(call->box, call->self.dict, call->arguments[0]);
    return found ? *found : builtin_argument(call, 1, py_none());
}

py_list attribute_list_items(sandbox *box, const py_dict *dict) {
    py_list list = {0};
    for (size_t i = 0; i < dict->count; i++)
        py_append(box, &list, py_tuple_of_two(box, dict->pairs[i].key, dict->pairs[i].value));
    return list;
}

static py_value items(const builtin_call *call) {
    return py_sequence(PY_VIEW, attribute_list_items(call->box, call->self.dict));
}

static py_value keys(const builtin_call *call) {
    py_value view = py_iterate(call->box, call->self);
    view.type = PY_VIEW;
    return view;
}

static py_value values(const builtin_call *call) {
    py_list list = {0};
    for (size_t i = 0; i < call->self.dict->count; i++)
        py_append(call->box, &list, call->self.dict->pairs[i].value);
    return py_sequence(PY_VIEW, list);
}

/* Nothing can change a dict or a list, so it serves as its own copy. */
static py_value copy(const builtin_call *call) {
    return call->self;
}

static py_value count_equal(const builtin_call *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->self.count; i++)
        count += py_equals(call->box, call->self.items[i], call->arguments[0]);
    return py_int(count);
}

static py_value index_of(const builtin_call *call) {
    for (size_t i = 0; i < call->self.count; i++)
        if (py_equals(call->box, call->self.items[i], call->arguments[0]))
            return py_int((int64_t)i);
    sandbox_fail(call->box, "'index' does not find its value in the list");
}

static const template_builtin DICT_METHODS[] = {
    {"get", get, "key default", 1}, {"items", items, ""}, {"keys", keys, ""},
    {"values", values, ""},         {"copy", copy, ""},   {0}};

static const template_builtin LIST_METHODS[] = {
    {"count", count_equal, "value", 1}, {"index", index_of, "value", 1}, {"copy", copy, ""}, {0}};

const template_builtin *attribute_find_method(py_value x, py_str name) {
    if (x.type == PY_LIST || x.type == PY_TUPLE)
        return builtin_find(LIST_METHODS, name);
    if (x.type == PY_DICT)
        return builtin_find(DICT_METHODS, name);
    return x.type == PY_STR ? builtin_find(STR_METHODS, name) : NULL;
}

/* An attribute that is no item. */
static py_value get_own(sandbox *box, py_value x, py_str name) {
    const template_builtin *method = attribute_find_method(x, name);
    if (method)
        return builtin_bind(box, method, x);
    if (x.type == PY_OBJECT && x.object->attribute)
        return x.object->attribute(box, x.object, name);
    const py_value *found = x.type == PY_NAMESPACE ? py_find(box, x.dict, py_text(name)) : NULL;
    return found ? *found : py_undefined(name);
}

py_value attribute_get(sandbox *box, py_value x, py_str name) {
    py_require_defined(box, x);
    py_value result = get_own(box, x, name);
    if (result.type == PY_UNDEFINED)
        py_subscript(box, x, py_text(name), &result);
    return result;
}

py_value attribute_get_item(sandbox *box, py_value x, py_value key) {
    py_require_defined(box, x);
    py_value result;
    if (py_subscript(box, x, key, &result))
        return result;
    if (key.type == PY_STR)
        return get_own(box, x, key.text);
    return py_undefined(key.type == PY_INT ? py_to_str(box, key) : str_of("item"));
}
