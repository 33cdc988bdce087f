/* Formats with % and with braces. What is rarer than a width and a precision is refused. */
#include "template/values/format.h"

#include <ctype.h>
#include <math.h>

#include "common/text/text.h"
#include "template/values/print.h"

enum { USUAL_DECIMALS = 6, MOST_DECIMALS = 100 };
#define LARGEST_FIXED 1e100

/* What follows a %. */
typedef struct percent_conversion {
    bool is_left_aligned;
    bool pads_with_zeros;
    int64_t width;
    int64_t precision; /* or -1 */
    char letter;
} percent_conversion;

static bool skip(py_str *rest, const char *start) {
    bool is_there = str_starts_with(*rest, str_of(start));
    if (is_there)
        *rest = str_from(*rest, strlen(start));
    return is_there;
}

static int64_t take_number(py_str *rest) {
    int64_t number = 0;
    for (; rest->length > 0 && isdigit((uint8_t)*rest->bytes); *rest = str_from(*rest, 1))
        number = min_i64(number * 10 + (*rest->bytes - '0'), INT32_MAX);
    return number;
}

/* Takes the text before `end`, and `end` too. */
static py_str take_until(sandbox *box, py_str *rest, const char *end) {
    size_t length = str_find(box, *rest, str_of(end));
    if (length == STR_NOT_FOUND)
        sandbox_fail(box, "a format lacks a '%s'", end);
    py_str taken = str_slice(*rest, 0, length);
    *rest = str_from(*rest, length + 1);
    return taken;
}

/* Copies the text before the first of the `special` characters. Returns whether there is one. */
static bool copy_plain(str_builder *out, py_str *rest, const char *special) {
    size_t length = 0;
    while (length < rest->length && !str_byte_is_in(rest->bytes[length], special))
        length++;
    str_add(out, str_slice(*rest, 0, length));
    *rest = str_from(*rest, length);
    return rest->length > 0;
}

static py_value named_value(sandbox *box, const py_dict *values, py_str name) {
    const py_value *found = values ? py_find(box, values, py_text(name)) : NULL;
    if (!found)
        sandbox_fail(box, "a format has no value for '%.*s'", STR_SHOWN(name));
    return *found;
}

static py_value numbered_value(sandbox *box, const py_value *values, size_t count, size_t index) {
    if (index >= count)
        sandbox_fail(box, "a format has more fields than its %zu values", count);
    return values[index];
}

static percent_conversion take_conversion(sandbox *box, py_str *rest) {
    percent_conversion result = {.is_left_aligned = skip(rest, "-")};
    result.pads_with_zeros = skip(rest, "0");
    result.width = take_number(rest);
    result.precision = skip(rest, ".") ? take_number(rest) : -1;
    const char *letters = result.precision < 0 ? "srdif" : "srf";
    if (rest->length == 0 || !str_byte_is_in(*rest->bytes, letters))
        sandbox_fail(box, "the conversion '%%%.*s' is not supported", rest->length > 0,
                     rest->bytes);
    result.letter = *rest->bytes;
    *rest = str_from(*rest, 1);
    return result;
}

static py_str convert(sandbox *box, const percent_conversion *how, py_value x) {
    str_builder out = {.box = box};
    if (how->letter == 's' || how->letter == 'r') {
        if (how->letter == 'r')
            py_add_repr(&out, x);
        py_str text = how->letter == 'r' ? str_built(&out) : py_to_str(box, x);
        return str_slice(text, 0, str_offset(box, text, (size_t)how->precision));
    }
    if (how->letter != 'f' && py_is_integer(x))
        return py_to_str(box, py_int(x.integer));
    double real = how->letter == 'f' ? py_as_float(box, x) : trunc(py_as_float(box, x)) + 0.0;
    int64_t decimals = how->letter != 'f'   ? 0
                       : how->precision < 0 ? USUAL_DECIMALS
                                            : how->precision;
    if (decimals > MOST_DECIMALS || !(fabs(real) < LARGEST_FIXED))
        sandbox_fail(box, "formatting more than %d digits is not supported", MOST_DECIMALS);
    sandbox_step(box, MOST_DECIMALS);
    str_add_text(&out, phrase_format("%.*f", (int)decimals, real).text);
    return str_built(&out);
}

static void add_converted(str_builder *out, const percent_conversion *how, py_value x) {
    py_str text = convert(out->box, how, x);
    int64_t padding = how->width - (int64_t)str_count(out->box, text);
    bool has_zeros = how->pads_with_zeros && !how->is_left_aligned && !strchr("sr", how->letter);
    if (has_zeros && skip(&text, "-"))
        str_add_text(out, "-");
    str_add_repeated(out, str_of(has_zeros ? "0" : " "), how->is_left_aligned ? 0 : padding);
    str_add(out, text);
    str_add_repeated(out, str_of(" "), how->is_left_aligned ? padding : 0);
}

py_str py_format_percent(sandbox *box, py_str format, py_value values) {
    const py_value *items = values.type == PY_TUPLE ? values.items : &values;
    size_t count = values.type == PY_TUPLE ? values.count : 1;
    const py_dict *names = values.type == PY_DICT ? values.dict : NULL;
    size_t used = 0;
    sandbox_step(box, format.length);
    str_builder out = {.box = box};
    while (copy_plain(&out, &format, "%")) {
        format = str_from(format, 1);
        if (skip(&format, "%")) {
            str_add_text(&out, "%");
            continue;
        }
        py_value x = skip(&format, "(") ? named_value(box, names, take_until(box, &format, ")"))
                                        : numbered_value(box, items, count, used++);
        percent_conversion how = take_conversion(box, &format);
        add_converted(&out, &how, x);
    }
    if (used < count && !names)
        sandbox_fail(box, "a format has %zu fields for %zu values", used, count);
    return str_built(&out);
}

static py_value field_value(sandbox *box, py_str field, const py_arguments *given, size_t *next) {
    for (size_t at = 0; at < field.length; at++)
        if (field.bytes[at] != '_' && !isalnum((uint8_t)field.bytes[at]))
            sandbox_fail(box, "the format field '{%.*s}' is not supported", STR_SHOWN(field));
    py_str rest = field;
    size_t index = field.length == 0 ? (*next)++ : (size_t)take_number(&rest);
    return rest.length == 0 ? numbered_value(box, given->items, given->count, index)
                            : named_value(box, &given->keywords, field);
}

py_str py_format_braces(sandbox *box, py_str format, const py_arguments *arguments) {
    size_t next = 0;
    sandbox_step(box, format.length);
    str_builder out = {.box = box};
    while (copy_plain(&out, &format, "{}")) {
        char brace = *format.bytes;
        format = str_from(format, 1);
        if (skip(&format, brace == '{' ? "{" : "}"))
            str_add_character(&out, brace);
        else if (brace == '}')
            sandbox_fail(box, "a format has a single '}'");
        else
            str_add(&out, py_to_str(box, field_value(box, take_until(box, &format, "}"), arguments,
                                                     &next)));
    }
    return str_built(&out);
}
