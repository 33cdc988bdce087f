/* The methods of a str that templates use. */
#include "template/builtins/str_methods.h"

#include "template/builtins/letter_case.h"
#include "template/values/format.h"
#include "template/values/operators.h"

static py_value strip(const builtin_call *call) {
    py_value given = call->arguments[0];
    py_str characters = py_is_absent(given) ? str_of("") : py_as_str(call->box, given);
    return py_text(str_strip(call->box, call->self.text, (str_sides)call->variant,
                             py_is_absent(given) ? NULL : &characters));
}

static py_value change_case(const builtin_call *call) {
    return py_text(letter_case_change(call->box, call->self.text, (letter_case)call->variant));
}

static py_value is_of_class(const builtin_call *call) {
    return py_bool(letter_class_holds(call->box, call->self.text, (letter_class)call->variant));
}

/* The part of the text that a method's second and third argument bound. */
static py_str bounded(const builtin_call *call) {
    if (!call->is_given[1])
        return call->self.text;
    py_value end = builtin_argument(call, 2, py_none());
    return py_slice(call->box, call->self, call->arguments[1], end, py_none()).text;
}

static bool has_at_side(sandbox *box, py_str text, py_str part, int side) {
    sandbox_step_over(box, part.length);
    return side == STR_LEFT ? str_starts_with(text, part) : str_ends_with(text, part);
}

static py_value starts_or_ends(const builtin_call *call) {
    py_str text = bounded(call);
    py_value given = call->arguments[0];
    const py_value *parts = given.type == PY_TUPLE ? given.items : &given;
    for (size_t i = 0; i < (given.type == PY_TUPLE ? given.count : 1); i++)
        if (has_at_side(call->box, text, py_as_str(call->box, parts[i]), call->variant))
            return py_bool(true);
    return py_bool(false);
}

static py_value remove_side(const builtin_call *call) {
    py_str text = call->self.text;
    py_str part = py_as_str(call->box, call->arguments[0]);
    if (!has_at_side(call->box, text, part, call->variant))
        return call->self;
    return py_text(call->variant == STR_LEFT ? str_from(text, part.length)
                                             : str_slice(text, 0, text.length - part.length));
}

static size_t find_from(sandbox *box, py_str text, py_str part, int side) {
    return side == STR_LEFT ? str_find(box, text, part) : str_find_last(box, text, part);
}

static py_value find(const builtin_call *call) {
    py_str text = bounded(call);
    py_str part = py_as_str(call->box, call->arguments[0]);
    size_t at = find_from(call->box, text, part, call->variant);
    if (at == STR_NOT_FOUND)
        return py_int(-1);
    if (text.length > 0) /* then it lies inside the whole */
        at += (size_t)(text.bytes - call->self.text.bytes);
    return py_int((int64_t)str_count(call->box, str_slice(call->self.text, 0, at)));
}

static py_value index_of(const builtin_call *call) {
    py_value found = find(call);
    if (found.integer < 0)
        sandbox_fail(call->box, "the text has no '%.*s'", STR_SHOWN(call->arguments[0].text));
    return found;
}

static py_value count_parts(const builtin_call *call) {
    py_str text = bounded(call);
    py_str part = py_as_str(call->box, call->arguments[0]);
    if (part.length == 0)
        return py_int((int64_t)str_count(call->box, text) + 1);
    int64_t count = 0;
    for (size_t at; (at = str_find(call->box, text, part)) != STR_NOT_FOUND; count++)
        text = str_from(text, at + part.length);
    return py_int(count);
}

py_str str_methods_replace(sandbox *box, py_str text, py_str old, py_str replacement,
                           int64_t count) {
    str_builder out = {.box = box};
    for (size_t at; count != 0 && (at = str_find(box, text, old)) != STR_NOT_FOUND;) {
        count -= count > 0;
        str_add(&out, str_slice(text, 0, at));
        str_add(&out, replacement);
        text = str_from(text, at + old.length);
        if (old.length == 0) { /* which is found before each character, and at the end */
            if (text.length == 0)
                break;
            str_add_character(&out, str_next(text, &at));
            text = str_from(text, at);
        }
    }
    if (!out.bytes)
        return text;
    str_add(&out, text);
    return str_built(&out);
}

static py_value replace(const builtin_call *call) {
    sandbox *box = call->box;
    py_str old = py_as_str(box, call->arguments[0]);
    py_str replacement = py_as_str(box, call->arguments[1]);
    int64_t count = py_as_int(box, builtin_argument(call, 2, py_int(-1)));
    return py_text(str_methods_replace(box, call->self.text, old, replacement, count));
}

/* The white space that is nearest to one side of a text, or an empty text. */
static py_str find_space(sandbox *box, py_str text, int side) {
    size_t at = side == STR_LEFT ? 0 : text.length;
    while (side == STR_LEFT ? at < text.length : at > 0) {
        sandbox_step(box, 1);
        size_t from = at;
        if (str_is_space(side == STR_LEFT ? str_next(text, &at) : str_previous(text, &at)))
            return side == STR_LEFT ? str_slice(text, from, at) : str_slice(text, at, from);
    }
    return str_of("");
}

/* Cuts a text at the separator that is nearest to one side. None stands for white space. Gives the
 * piece on that side, and leaves the rest in `text`. */
static bool cut(sandbox *box, py_str *text, py_value separator, int side, py_str *piece) {
    py_str found =
        py_is_absent(separator) ? find_space(box, *text, side) : py_as_str(box, separator);
    if (found.length == 0 && !py_is_absent(separator))
        sandbox_fail(box, "a separator is empty");
    if (found.length == 0)
        return false;
    size_t at = py_is_absent(separator) ? (size_t)(found.bytes - text->bytes)
                                        : find_from(box, *text, found, side);
    if (at == STR_NOT_FOUND)
        return false;
    py_str before = str_slice(*text, 0, at);
    py_str after = str_from(*text, at + found.length);
    *piece = side == STR_LEFT ? before : after;
    *text = side == STR_LEFT ? after : before;
    return true;
}

static py_value in_order(sandbox *box, py_type type, py_list pieces, int side) {
    py_value all = py_sequence(type, pieces);
    return side == STR_LEFT ? all : py_slice(box, all, py_none(), py_none(), py_int(-1));
}

static py_value split(const builtin_call *call) {
    sandbox *box = call->box;
    py_value separator = call->arguments[0];
    int64_t most = py_as_int(box, builtin_argument(call, 1, py_int(-1)));
    py_str text = call->self.text;
    py_list pieces = {0};
    for (py_str piece;; py_append(box, &pieces, py_text(piece))) {
        if (py_is_absent(separator))
            text = str_strip(box, text, (str_sides)call->variant, NULL);
        if ((int64_t)pieces.count == most || !cut(box, &text, separator, call->variant, &piece))
            break;
    }
    if (text.length > 0 || !py_is_absent(separator))
        py_append(box, &pieces, py_text(text));
    return in_order(box, PY_LIST, pieces, call->variant);
}

static py_value partition(const builtin_call *call) {
    sandbox *box = call->box;
    py_value separator = py_text(py_as_str(box, call->arguments[0]));
    py_value empty = py_text(str_of(""));
    py_str rest = call->self.text;
    py_str piece = rest;
    bool is_found = cut(box, &rest, separator, call->variant, &piece);
    py_list pieces = {0};
    py_append(box, &pieces, py_text(piece));
    py_append(box, &pieces, is_found ? separator : empty);
    py_append(box, &pieces, is_found ? py_text(rest) : empty);
    return in_order(box, PY_TUPLE, pieces, call->variant);
}

static bool ends_line(int32_t character) {
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

py_list str_methods_split_lines(sandbox *box, py_str text, bool keeps_ends) {
    sandbox_step(box, text.length);
    py_list lines = {0};
    size_t start = 0;
    for (size_t at = 0; at < text.length;) {
        size_t end = at;
        if (!ends_line(str_next(text, &at)))
            continue;
        at += str_starts_with(str_from(text, end), str_of("\r\n"));
        py_append(box, &lines, py_text(str_slice(text, start, keeps_ends ? at : end)));
        start = at;
    }
    if (start < text.length)
        py_append(box, &lines, py_text(str_from(text, start)));
    return lines;
}

static py_value split_lines(const builtin_call *call) {
    bool keeps_ends = py_is_true(call->arguments[0]);
    return py_sequence(PY_LIST, str_methods_split_lines(call->box, call->self.text, keeps_ends));
}

static py_value join(const builtin_call *call) {
    py_value items = py_iterate(call->box, call->arguments[0]);
    str_builder out = {.box = call->box};
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0)
            str_add(&out, call->self.text);
        str_add(&out, py_as_str(call->box, py_at(items, i)));
    }
    return py_text(str_built(&out));
}

static py_value format(const builtin_call *call) {
    return py_text(py_format_braces(call->box, call->self.text, call->given));
}

const template_builtin STR_METHODS[] = {
    {"strip", strip, "chars", 0, STR_BOTH},
    {"lstrip", strip, "chars", 0, STR_LEFT},
    {"rstrip", strip, "chars", 0, STR_RIGHT},
    {"startswith", starts_or_ends, "prefix start end", 1, STR_LEFT},
    {"endswith", starts_or_ends, "suffix start end", 1, STR_RIGHT},
    {"removeprefix", remove_side, "prefix", 1, STR_LEFT},
    {"removesuffix", remove_side, "suffix", 1, STR_RIGHT},
    {"split", split, "sep maxsplit", 0, STR_LEFT},
    {"rsplit", split, "sep maxsplit", 0, STR_RIGHT},
    {"partition", partition, "sep", 1, STR_LEFT},
    {"rpartition", partition, "sep", 1, STR_RIGHT},
    {"splitlines", split_lines, "keepends"},
    {"find", find, "sub start end", 1, STR_LEFT},
    {"rfind", find, "sub start end", 1, STR_RIGHT},
    {"index", index_of, "sub start end", 1, STR_LEFT},
    {"rindex", index_of, "sub start end", 1, STR_RIGHT},
    {"count", count_parts, "sub start end", 1},
    {"replace", replace, "old new count", 2},
    {"join", join, "iterable", 1},
    {"format", format},
    {"lower", change_case, "", 0, CASE_LOWER},
    {"upper", change_case, "", 0, CASE_UPPER},
    {"capitalize", change_case, "", 0, CASE_CAPITALIZED},
    {"title", change_case, "", 0, CASE_TITLE},
    {"islower", is_of_class, "", 0, LETTERS_LOWER},
    {"isupper", is_of_class, "", 0, LETTERS_UPPER},
    {"isalpha", is_of_class, "", 0, LETTERS_ALPHA},
    {"isdigit", is_of_class, "", 0, LETTERS_DIGIT},
    {"isalnum", is_of_class, "", 0, LETTERS_ALNUM},
    {"isspace", is_of_class, "", 0, LETTERS_SPACE},
    {0}};
