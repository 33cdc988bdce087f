/* Python's str and repr, and MarkupSafe's escape. */
#include "template/values/print.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "common/text/text.h"

/* Python writes a float with an exponent outside this range of them. */
enum { LOWEST_PLAIN_EXPONENT = -4, HIGHEST_PLAIN_EXPONENT = 15, STEPS_TO_FORMAT = 20 };

static phrase format_float(sandbox *box, double x) {
    if (!isfinite(x))
        return phrase_format("%s", isnan(x) ? "nan" : x > 0 ? "inf" : "-inf");
    int decimals = 0;
    phrase shortest = phrase_format("%.0e", x);
    while (decimals < DBL_DECIMAL_DIG && strtod(shortest.text, NULL) != x)
        shortest = phrase_format("%.*e", ++decimals, x);
    sandbox_step(box, (size_t)(decimals + 1) * STEPS_TO_FORMAT);
    int exponent = (int)strtol(strchr(shortest.text, 'e') + 1, NULL, 10);
    if (exponent < LOWEST_PLAIN_EXPONENT || exponent > HIGHEST_PLAIN_EXPONENT)
        return shortest;
    return phrase_format("%.*f", (int)max_i64(decimals - exponent, 1), x);
}

static bool is_printable(int32_t character) {
    const char *category = utf8proc_category_string(character);
    return character == ' ' || (*category != 'C' && *category != 'Z');
}

static void add_quoted(str_builder *out, py_str text) {
    bool has_single = memchr(text.bytes, '\'', text.length) != NULL;
    char quote = has_single && !memchr(text.bytes, '"', text.length) ? '"' : '\'';
    str_add_character(out, quote);
    for (size_t at = 0; at < text.length;) {
        int32_t character = str_next(text, &at);
        if (character == quote || character == '\\')
            str_add_text(out, "\\");
        if (is_printable(character))
            str_add_character(out, character);
        else if (character == '\n' || character == '\r' || character == '\t')
            str_add_text(out, character == '\n' ? "\\n" : character == '\r' ? "\\r" : "\\t");
        else if (character <= UINT8_MAX)
            str_add_text(out, phrase_format("\\x%02x", character).text);
        else if (character <= UINT16_MAX)
            str_add_text(out, phrase_format("\\u%04x", character).text);
        else
            str_add_text(out, phrase_format("\\U%08x", character).text);
    }
    str_add_character(out, quote);
}

static void add_items(str_builder *out, py_value x) {
    str_add_text(out, x.type == PY_LIST ? "[" : "(");
    for (size_t i = 0; i < x.count; i++) {
        str_add_text(out, i > 0 ? ", " : "");
        py_add_repr(out, x.items[i]);
    }
    str_add_text(out, x.type == PY_LIST ? "]" : x.count == 1 ? ",)" : ")");
}

static void add_pairs(str_builder *out, const py_dict *dict) {
    str_add_text(out, "{");
    for (size_t i = 0; i < dict->count; i++) {
        str_add_text(out, i > 0 ? ", " : "");
        py_add_repr(out, dict->pairs[i].key);
        str_add_text(out, ": ");
        py_add_repr(out, dict->pairs[i].value);
    }
    str_add_text(out, "}");
}

void py_add_repr(str_builder *out, py_value x) {
    sandbox_enter(out->box);
    switch (x.type) {
    case PY_UNDEFINED:
        str_add_text(out, "Undefined");
        break;
    case PY_NONE:
        str_add_text(out, "None");
        break;
    case PY_BOOL:
        str_add_text(out, x.integer ? "True" : "False");
        break;
    case PY_INT:
        str_add_text(out, phrase_format("%" PRId64, x.integer).text);
        break;
    case PY_FLOAT:
        str_add_text(out, format_float(out->box, x.real).text);
        break;
    case PY_STR:
        add_quoted(out, x.text);
        break;
    case PY_LIST:
    case PY_TUPLE:
        add_items(out, x);
        break;
    case PY_DICT:
        add_pairs(out, x.dict);
        break;
    default: /* Python prints most of these with an address, which no model has learnt. */
        sandbox_fail(out->box, "printing %s is not supported", py_type_name(x));
    }
    sandbox_leave(out->box);
}

py_str py_to_str(sandbox *box, py_value x) {
    if (x.type == PY_STR)
        return x.text;
    str_builder out = {.box = box};
    if (x.type != PY_UNDEFINED)
        py_add_repr(&out, x);
    return str_built(&out);
}

py_value py_escape(sandbox *box, py_value x) {
    static const char *const ENTITIES[UINT8_MAX + 1] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;"};
    if (x.is_markup)
        return x;
    py_str text = py_to_str(box, x);
    str_builder out = {.box = box};
    for (size_t at = 0; at < text.length; at++) {
        const char *entity = ENTITIES[(uint8_t)text.bytes[at]];
        str_add(&out, entity ? str_of(entity) : str_slice(text, at, at + 1));
    }
    return (py_value){.type = PY_STR, .is_markup = true, .text = str_built(&out)};
}
