/* Walks the tree of an expression. */
#include "template/jinja/evaluator.h"

#include "template/builtins/attributes.h"
#include "template/builtins/filters.h"
#include "template/builtins/predicates.h"

enum { ARGUMENTS_ON_STACK = 4 };

static py_value evaluate_sequence(jinja_scope *variables, const jinja_expression *node) {
    py_list list = {0};
    for (const jinja_expression *item = node->items; item; item = item->next)
        py_append(variables->box, &list, jinja_evaluate(variables, item));
    return py_sequence(node->kind == EXPRESSION_LIST ? PY_LIST : PY_TUPLE, list);
}

static py_value evaluate_dict(jinja_scope *variables, const jinja_expression *node) {
    py_value result = py_new_dict(variables->box);
    for (const jinja_expression *item = node->items; item; item = item->next->next) {
        py_value key = jinja_evaluate(variables, item);
        py_set(variables->box, result.dict, key, jinja_evaluate(variables, item->next));
    }
    return result;
}

static void add_argument(jinja_scope *variables, const jinja_expression *node, py_list *positional,
                         py_dict *keywords) {
    sandbox *box = variables->box;
    py_value x = jinja_evaluate(variables, node);
    if (node->kind == EXPRESSION_KEYWORD) {
        py_set(box, keywords, py_text(node->name), x);
    } else if (node->kind == EXPRESSION_STAR) {
        x = py_iterate(box, x);
        for (size_t i = 0; i < x.count; i++)
            py_append(box, positional, py_at(x, i));
    } else if (node->kind == EXPRESSION_DOUBLE_STAR) {
        if (x.type != PY_DICT)
            py_fail_type(box, x, "a dict");
        for (size_t i = 0; i < x.dict->count; i++)
            py_set(box, keywords, py_text(py_as_str(box, x.dict->pairs[i].key)),
                   x.dict->pairs[i].value);
    } else {
        py_append(box, positional, x);
    }
}

/* Calls `builtin` on `self` with the node's arguments, or else the object `self`. */
static py_value call(jinja_scope *variables, const jinja_expression *node,
                     const template_builtin *builtin, py_value self) {
    sandbox *box = variables->box;
    py_value few[ARGUMENTS_ON_STACK];
    py_list positional = {.items = few, .capacity = COUNT_OF(few)};
    py_dict keywords = {0};
    for (const jinja_expression *item = node->items; item; item = item->next)
        add_argument(variables, item, &positional, &keywords);
    py_arguments given = {
        .items = positional.items, .count = positional.count, .keywords = keywords};
    box->line = node->line;
    return builtin ? builtin_apply(box, builtin, self, &given)
                   : self.object->call(box, self.object, &given);
}

static bool is_callable(py_value x) {
    return x.type == PY_OBJECT && x.object->call;
}

static py_value call_method(jinja_scope *variables, const jinja_expression *node) {
    py_str name = node->left->name;
    py_value self = jinja_evaluate(variables, node->left->left);
    const template_builtin *method = attribute_find_method(self, name);
    if (method)
        return call(variables, node, method, self);
    py_value function = attribute_get(variables->box, self, name);
    if (!is_callable(function))
        sandbox_fail(variables->box, "the method '%.*s' of %s is not supported", STR_SHOWN(name),
                     py_type_name(self));
    return call(variables, node, NULL, function);
}

static py_value call_function(jinja_scope *variables, const jinja_expression *node) {
    py_value function = jinja_evaluate(variables, node->left);
    if (function.type == PY_UNDEFINED)
        sandbox_fail(variables->box, "the function '%.*s' is not supported",
                     STR_SHOWN(function.text));
    if (!is_callable(function))
        py_fail_type(variables->box, function, "a function");
    return call(variables, node, NULL, function);
}

static py_value apply_filter_or_test(jinja_scope *variables, const jinja_expression *node,
                                     py_value input) {
    const template_builtin *builtin = node->builtin;
    if (!builtin)
        builtin = node->kind == EXPRESSION_FILTER ? filter_require(variables->box, node->name)
                                                  : predicate_require(variables->box, node->name);
    return call(variables, node, builtin, input);
}

static py_value slice(jinja_scope *variables, const jinja_expression *node, py_value whole) {
    py_value start = jinja_evaluate(variables, node->items);
    py_value stop = jinja_evaluate(variables, node->items->next);
    py_value step = jinja_evaluate(variables, node->items->next->next);
    return py_slice(variables->box, whole, start, stop, step);
}

static bool compare(jinja_scope *variables, const jinja_expression *links, py_value left) {
    for (; links; links = links->next) {
        py_value right = jinja_evaluate(variables, links->right);
        if (!py_apply(variables->box, links->operation, left, right).integer)
            return false;
        left = right;
    }
    return true;
}

static py_value apply_sign(sandbox *box, py_operator sign, py_value x) {
    if (!py_is_number(x))
        py_fail_type(box, x, "a number");
    return py_apply(box, PY_MULTIPLY, x, py_int(sign == PY_ADD ? 1 : -1));
}

/* Finishes an expression that begins with the value of its `left`. */
static py_value apply_to_left(jinja_scope *variables, const jinja_expression *node, py_value left) {
    sandbox *box = variables->box;
    box->line = node->line;
    switch (node->kind) {
    case EXPRESSION_ATTRIBUTE:
        return attribute_get(box, left, node->name);
    case EXPRESSION_SUBSCRIPT:
        return attribute_get_item(box, left, jinja_evaluate(variables, node->right));
    case EXPRESSION_SLICE:
        return slice(variables, node, left);
    case EXPRESSION_NOT:
        return py_bool(!py_is_true(left));
    case EXPRESSION_SIGN:
        return apply_sign(box, node->operation, left);
    case EXPRESSION_BINARY:
        return py_apply(box, node->operation, left, jinja_evaluate(variables, node->right));
    case EXPRESSION_COMPARISON:
        return py_bool(compare(variables, node->items, left));
    case EXPRESSION_AND:
        return py_is_true(left) ? jinja_evaluate(variables, node->right) : left;
    case EXPRESSION_OR:
        return py_is_true(left) ? left : jinja_evaluate(variables, node->right);
    default:
        return apply_filter_or_test(variables, node, left);
    }
}

static py_value evaluate(jinja_scope *variables, const jinja_expression *node) {
    switch (node->kind) {
    case EXPRESSION_CONSTANT:
        return node->constant;
    case EXPRESSION_NAME:
        return variables_get(variables, node->name);
    case EXPRESSION_LIST:
    case EXPRESSION_TUPLE:
        return evaluate_sequence(variables, node);
    case EXPRESSION_DICT:
        return evaluate_dict(variables, node);
    case EXPRESSION_STAR:
    case EXPRESSION_DOUBLE_STAR:
    case EXPRESSION_KEYWORD:
        return jinja_evaluate(variables, node->right);
    case EXPRESSION_CALL:
        return node->left->kind == EXPRESSION_ATTRIBUTE ? call_method(variables, node)
                                                        : call_function(variables, node);
    case EXPRESSION_CONDITIONAL:
        if (py_is_true(jinja_evaluate(variables, node->items)))
            return jinja_evaluate(variables, node->left);
        return node->right ? jinja_evaluate(variables, node->right) : py_undefined(str_of("else"));
    default:
        return apply_to_left(variables, node, jinja_evaluate(variables, node->left));
    }
}

py_value jinja_evaluate(jinja_scope *variables, const jinja_expression *node) {
    variables->box->line = node->line;
    sandbox_enter(variables->box);
    py_value result = evaluate(variables, node);
    sandbox_leave(variables->box);
    return result;
}

py_value jinja_apply_filters(jinja_scope *variables, const jinja_expression *filters,
                             py_value input) {
    if (!filters)
        return input;
    sandbox_enter(variables->box);
    input = jinja_apply_filters(variables, filters->left, input);
    sandbox_leave(variables->box);
    return apply_filter_or_test(variables, filters, input);
}

static void unpack(jinja_scope *variables, const jinja_expression *targets, py_value x) {
    py_value items = py_iterate(variables->box, x);
    size_t i = 0;
    sandbox_enter(variables->box);
    for (; targets && i < items.count; targets = targets->next)
        jinja_assign(variables, targets, py_at(items, i++));
    sandbox_leave(variables->box);
    if (targets || i < items.count)
        sandbox_fail(variables->box, "%zu values are too %s to unpack", items.count,
                     targets ? "few" : "many");
}

void jinja_assign(jinja_scope *variables, const jinja_expression *target, py_value x) {
    if (target->kind == EXPRESSION_NAME) {
        variables_set(variables, target->name, x);
    } else if (target->kind == EXPRESSION_TUPLE) {
        unpack(variables, target->items, x);
    } else {
        py_value owner = jinja_evaluate(variables, target->left);
        if (owner.type != PY_NAMESPACE)
            py_fail_type(variables->box, owner, "a namespace, to set an attribute of");
        py_set(variables->box, owner.dict, py_text(target->name), x);
    }
}
