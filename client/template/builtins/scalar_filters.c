/* Jinja's filters for texts and numbers, and the tojson of `transformers`. */
#include "template/builtins/scalar_filters.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "common/math/elementary.h"
#include "common/text/text.h"
#include "template/builtins/letter_case.h"
#include "template/builtins/str_methods.h"
#include "template/values/format.h"
#include "template/values/json.h"
#include "template/values/operators.h"
#include "template/values/print.h"

enum { USUAL_INDENT = 4, MOST_BASE = 36, MOST_DECIMALS = 100 };
#define INTEGER_BOUND 0x1p63

static py_str own_text(const builtin_call *call) {
    return py_to_str(call->box, call->self);
}

static py_value use_default(const builtin_call *call) {
    bool is_missing = call->self.type == PY_UNDEFINED ||
                      (py_is_true(call->arguments[1]) && !py_is_true(call->self));
    return is_missing ? builtin_argument(call, 0, py_text(str_of(""))) : call->self;
}

static py_value to_string(const builtin_call *call) {
    return call->self.type == PY_STR ? call->self : py_text(own_text(call));
}

static py_value mark_safe(const builtin_call *call) {
    py_value result = to_string(call);
    result.is_markup = true;
    return result;
}

static py_value escape(const builtin_call *call) {
    return py_escape(call->box, call->self);
}

static py_value trim(const builtin_call *call) {
    const template_builtin *strip = builtin_find(STR_METHODS, str_of("strip"));
    py_value result = builtin_apply(call->box, strip, to_string(call), call->given);
    result.is_markup = call->self.is_markup;
    return result;
}

static py_value change_case(const builtin_call *call) {
    return py_text(letter_case_change(call->box, own_text(call), (letter_case)call->variant));
}

static py_value replace(const builtin_call *call) {
    sandbox *box = call->box;
    py_str old = py_to_str(box, call->arguments[0]);
    py_str replacement = py_to_str(box, call->arguments[1]);
    int64_t count = py_is_absent(call->arguments[2]) ? -1 : py_as_int(box, call->arguments[2]);
    return py_text(str_methods_replace(box, own_text(call), old, replacement, count));
}

static py_value format(const builtin_call *call) {
    py_dict keywords = call->given->keywords;
    py_value values = {.type = PY_TUPLE, .count = call->given->count, .items = call->given->items};
    if (keywords.count > 0)
        values = (py_value){.type = PY_DICT, .dict = &keywords};
    return py_text(py_format_percent(call->box, own_text(call), values));
}

/* An indent that is given as a text or as a number of spaces. */
static py_str read_indent(sandbox *box, py_value given) {
    if (given.type == PY_STR)
        return given.text;
    str_builder spaces = {.box = box};
    str_add_repeated(&spaces, str_of(" "), py_as_int(box, given));
    return str_built(&spaces);
}

static py_value indent_lines(const builtin_call *call) {
    sandbox *box = call->box;
    py_str indent = read_indent(box, builtin_argument(call, 0, py_int(USUAL_INDENT)));
    py_value ended = py_apply(box, PY_ADD, call->self, py_text(str_of("\n")));
    py_list lines = str_methods_split_lines(box, ended.text, false);
    str_builder out = {.box = box};
    for (size_t i = 0; i < lines.count; i++) {
        py_str line = lines.items[i].text;
        str_add_text(&out, i > 0 ? "\n" : "");
        if (i == 0 ? py_is_true(call->arguments[1])
                   : line.length > 0 || py_is_true(call->arguments[2]))
            str_add(&out, indent);
        str_add(&out, line);
    }
    return py_text(str_built(&out));
}

static py_value to_json(const builtin_call *call) {
    sandbox *box = call->box;
    bool has_indent = !py_is_absent(call->arguments[1]);
    py_str indent = has_indent ? read_indent(box, call->arguments[1]) : str_of("");
    json_style style = {.ensures_ascii = py_is_true(call->arguments[0]),
                        .sorts_keys = py_is_true(call->arguments[3]),
                        .indent = has_indent ? &indent : NULL,
                        .item_separator = str_of(has_indent ? "," : ", "),
                        .key_separator = str_of(": ")};
    if (!py_is_absent(call->arguments[2])) {
        py_value separators = py_iterate(box, call->arguments[2]);
        if (separators.count != 2)
            sandbox_fail(box, "'tojson' takes 2 separators, but has %zu", separators.count);
        style.item_separator = py_as_str(box, py_at(separators, 0));
        style.key_separator = py_as_str(box, py_at(separators, 1));
    }
    return py_text(py_to_json(box, call->self, &style));
}

/* A terminated copy of a number's text, without white space around it or underscores in it. */
static py_str number_text(sandbox *box, py_str text) {
    str_builder out = {.box = box};
    str_add(&out, str_methods_replace(box, str_strip(box, text, STR_BOTH, NULL), str_of("_"),
                                      str_of(""), -1));
    str_add_character(&out, '\0');
    return str_slice(str_built(&out), 0, out.length - 1);
}

/* Python's float(), or false where that raises an error which the filters catch. */
static bool read_float(sandbox *box, py_value x, double *out) {
    py_require_defined(box, x);
    if (py_is_number(x))
        *out = py_as_float(box, x);
    if (x.type != PY_STR)
        return py_is_number(x);
    py_str text = number_text(box, x.text);
    char *end;
    *out = strtod(text.bytes, &end);
    return text.length > 0 && end == text.bytes + text.length && !strpbrk(text.bytes, "xX(");
}

static py_value to_float(const builtin_call *call) {
    double real;
    return read_float(call->box, call->self, &real) ? py_float(real)
                                                    : builtin_argument(call, 0, py_float(0));
}

static py_value to_int(const builtin_call *call) {
    sandbox *box = call->box;
    if (py_is_integer(call->self))
        return py_int(call->self.integer);
    int64_t base = py_as_int(box, builtin_argument(call, 1, py_int(10)));
    if (call->self.type == PY_STR && base >= 2 && base <= MOST_BASE) {
        py_str text = number_text(box, call->self.text);
        char *end;
        errno = 0;
        int64_t integer = strtoll(text.bytes, &end, (int)base);
        if (text.length > 0 && end == text.bytes + text.length && errno == 0)
            return py_int(integer);
    }
    double real;
    if (!read_float(box, call->self, &real) || !isfinite(real))
        return builtin_argument(call, 0, py_int(0));
    if (fabs(real) >= INTEGER_BOUND)
        sandbox_fail(box, "an integer beyond 64 bits is not supported");
    return py_int((int64_t)real);
}

static py_value absolute(const builtin_call *call) {
    bool is_negative = signbit(py_as_float(call->box, call->self));
    return py_apply(call->box, PY_MULTIPLY, call->self, py_int(is_negative ? -1 : 1));
}

static py_value round_number(const builtin_call *call) {
    sandbox *box = call->box;
    double real = py_as_float(box, call->self);
    int64_t decimals = py_as_int(box, builtin_argument(call, 0, py_int(0)));
    py_str method = py_as_str(box, builtin_argument(call, 1, py_text(str_of("common"))));
    if (decimals < 0 || decimals > MOST_DECIMALS || str_index_in(method, "common ceil floor") < 0)
        sandbox_fail(box, "'round' takes 0 to %d decimals, and the method common, ceil or floor",
                     MOST_DECIMALS);
    sandbox_step(box, MOST_DECIMALS);
    double scale = math_pow(10, (double)decimals);
    if (!str_is(method, "common"))
        return py_float((str_is(method, "ceil") ? ceil : floor)(real * scale) / scale + 0.0);
    if (py_is_integer(call->self) || !(fabs(real) < INTEGER_BOUND))
        return call->self;
    return py_float(strtod(phrase_format("%.*f", (int)decimals, real).text, NULL));
}

const template_builtin SCALAR_FILTERS[] = {
    {"default", use_default, "default_value boolean"},
    {"d", use_default, "default_value boolean"},
    {"string", to_string, ""},
    {"safe", mark_safe, ""},
    {"escape", escape, ""},
    {"e", escape, ""},
    {"trim", trim, "chars"},
    {"lower", change_case, "", 0, CASE_LOWER},
    {"upper", change_case, "", 0, CASE_UPPER},
    {"capitalize", change_case, "", 0, CASE_CAPITALIZED},
    {"title", change_case, "", 0, CASE_JINJA_TITLE},
    {"replace", replace, "old new count", 2},
    {"format", format},
    {"indent", indent_lines, "width first blank"},
    {"tojson", to_json, "ensure_ascii indent separators sort_keys"},
    {"float", to_float, "default"},
    {"int", to_int, "default base"},
    {"abs", absolute, ""},
    {"round", round_number, "precision method"},
    {0}};
