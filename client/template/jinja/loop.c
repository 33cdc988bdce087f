/* Goes through a loop's items. As in Jinja, the condition is tested no sooner than an item is
 * needed, since it may depend on what the passes before have set. */
#include "template/jinja/loop.h"

#include "template/jinja/evaluator.h"

struct jinja_loop {
    py_object base;
    jinja_scope *variables;
    const jinja_statement *node;
    py_value source;
    size_t tested;  /* of the source's items */
    py_list passed; /* if there is a condition */
    size_t taken;
};

static void test_next(jinja_loop *self) {
    py_value item = py_at(self->source, self->tested++);
    jinja_scope *inner = variables_open(self->variables);
    jinja_assign(inner, self->node->target, item);
    if (py_is_true(jinja_evaluate(inner, self->node->condition)))
        py_append(inner->box, &self->passed, item);
    variables_close(inner);
}

/* The loop's items, of which at least `wanted` are known unless there are fewer. */
static py_value look_ahead(jinja_loop *self, size_t wanted) {
    if (!self->node->condition)
        return self->source;
    while (self->passed.count < wanted && self->tested < self->source.count)
        test_next(self);
    return py_sequence(PY_LIST, self->passed);
}

static py_value item_at(jinja_loop *self, size_t index, py_str name) {
    py_value items = look_ahead(self, index + 1);
    return index < items.count ? py_at(items, index) : py_undefined(name);
}

static int64_t count_left(jinja_loop *self) {
    return (int64_t)(look_ahead(self, SIZE_MAX).count - self->taken);
}

static py_value cycle(const builtin_call *call) {
    const jinja_loop *self = (const jinja_loop *)call->self.object;
    if (call->given->count == 0)
        sandbox_fail(call->box, "'cycle' has no values");
    return call->given->items[(self->taken - 1) % call->given->count];
}

static py_value get_attribute(sandbox *box, py_object *base, py_str name) {
    static const template_builtin CYCLE = {.name = "cycle", .function = cycle};
    jinja_loop *self = (jinja_loop *)base;
    int64_t taken = (int64_t)self->taken;
    if (str_is(name, "index0") || str_is(name, "index"))
        return py_int(taken - str_is(name, "index0"));
    if (str_is(name, "first"))
        return py_bool(taken == 1);
    if (str_is(name, "last"))
        return py_bool(look_ahead(self, self->taken + 1).count == self->taken);
    if (str_is(name, "previtem") && taken > 1)
        return item_at(self, self->taken - 2, name);
    if (str_is(name, "nextitem"))
        return item_at(self, self->taken, name);
    if (str_is(name, "length"))
        return py_int(taken + count_left(self));
    if (str_is(name, "revindex0") || str_is(name, "revindex"))
        return py_int(count_left(self) + str_is(name, "revindex"));
    if (str_is(name, "depth0") || str_is(name, "depth"))
        return py_int(str_is(name, "depth"));
    return str_is(name, CYCLE.name) ? builtin_bind(box, &CYCLE, py_wrap(base)) : py_undefined(name);
}

jinja_loop *loop_start(jinja_scope *variables, const jinja_statement *node) {
    py_value source = py_iterate(variables->box, jinja_evaluate(variables, node->value));
    return SANDBOX_NEW(variables->box, jinja_loop, .base = {.attribute = get_attribute},
                       .variables = variables, .node = node, .source = source);
}

bool loop_advance(jinja_loop *self, py_value *item) {
    py_value items = look_ahead(self, self->taken + 1);
    if (self->taken == items.count)
        return false;
    *item = py_at(items, self->taken++);
    return true;
}

void loop_end(jinja_loop *self) {
    self->tested = self->source.count;
}

py_value loop_as_value(jinja_loop *self) {
    return py_wrap(&self->base);
}
