/* Gathers output, and moves marks along with their text. */
#include "template/values/output.h"

#include "template/values/print.h"

static void add_mark(sandbox *box, output_marks *marks, output_mark mark) {
    sandbox_step(box, 1);
    marks->items =
        sandbox_reserve(box, marks->items, &marks->capacity, marks->count + 1, sizeof mark);
    marks->items[marks->count++] = mark;
}

static bool has_marks(py_value x) {
    return x.type == PY_STR && x.marks;
}

/* Adds the marks of `x`, whose text begins at `offset`. */
static void add_marks_of(sandbox *box, output_marks *marks, py_value x, size_t offset) {
    for (size_t i = 0; has_marks(x) && i < x.marks->count; i++) {
        output_mark mark = x.marks->items[i];
        mark.start += offset;
        mark.end += offset;
        add_mark(box, marks, mark);
    }
}

void output_print(marked_output *self, py_value x) {
    add_marks_of(self->text.box, &self->marks, x, self->text.length);
    str_add(&self->text, py_to_str(self->text.box, x));
}

void output_mark_since(marked_output *self, size_t start, const py_dict *message) {
    output_mark mark = {.start = start, .end = self->text.length, .message = message};
    if (mark.end > start)
        add_mark(self->text.box, &self->marks, mark);
}

py_value output_to_value(const marked_output *self) {
    py_value result = py_text(str_built(&self->text));
    if (self->marks.count > 0)
        result.marks = sandbox_copy(self->text.box, &self->marks, sizeof self->marks);
    return result;
}

py_value output_concatenate(sandbox *box, py_value first, py_value second) {
    py_str a = py_to_str(box, first);
    py_str b = py_to_str(box, second);
    str_check_length(box, a.length + b.length);
    py_value result =
        py_text((py_str){.bytes = sandbox_join(box, a.bytes, a.length, b.bytes, b.length),
                         .length = a.length + b.length});
    result.marks = has_marks(first) ? first.marks : NULL;
    if (has_marks(second)) {
        output_marks *both = SANDBOX_NEW(box, output_marks, 0);
        add_marks_of(box, both, first, 0);
        add_marks_of(box, both, second, a.length);
        result.marks = both;
    }
    return result;
}
