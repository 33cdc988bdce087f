/* Converts between JSON and values. jansson cannot write what json.dumps does: its separators,
 * indents, floats and escapes all differ. */
#include "template/values/json.h"

#include <math.h>

#include "common/text/text.h"
#include "template/values/print.h"

static py_value from_container(sandbox *box, const json_t *json) {
    if (json_is_array(json)) {
        py_list list = {0};
        for (size_t i = 0; i < json_array_size(json); i++)
            py_append(box, &list, py_from_json(box, json_array_get(json, i)));
        return py_sequence(PY_LIST, list);
    }
    py_value result = py_new_dict(box);
    const char *key;
    const json_t *item;
    json_object_foreach ((json_t *)json, key, item)
        py_insert(box, result.dict, py_text(str_of(key)), py_from_json(box, item));
    return result;
}

py_value py_from_json(sandbox *box, const json_t *json) {
    if (json_is_string(json))
        return py_text(
            (py_str){.bytes = json_string_value(json), .length = json_string_length(json)});
    if (json_is_integer(json))
        return py_int(json_integer_value(json));
    if (json_is_real(json))
        return py_float(json_real_value(json));
    if (json_is_boolean(json))
        return py_bool(json_is_true(json));
    if (!json || json_is_null(json))
        return py_none();
    sandbox_enter(box);
    py_value result = from_container(box, json);
    sandbox_leave(box);
    return result;
}

typedef struct json_writer {
    str_builder out;
    const json_style *style;
    int64_t level;
} json_writer;

static void write_escape(str_builder *out, int32_t character) {
    static const char *const SHORT[] = {
        ['\b'] = "\\b", ['\f'] = "\\f", ['\n'] = "\\n", ['\r'] = "\\r",
        ['\t'] = "\\t", ['"'] = "\\\"", ['\\'] = "\\\\"};
    if ((size_t)character < COUNT_OF(SHORT) && SHORT[character]) {
        str_add_text(out, SHORT[character]);
    } else if (character <= UINT16_MAX) {
        str_add_text(out, phrase_format("\\u%04x", character).text);
    } else {
        write_escape(out, 0xD800 | (character - 0x10000) >> 10);
        write_escape(out, 0xDC00 | (character & 0x3FF));
    }
}

static void write_string(json_writer *self, py_str text) {
    str_add_text(&self->out, "\"");
    size_t written = 0;
    for (size_t at = 0; at < text.length;) {
        uint8_t byte = (uint8_t)text.bytes[at];
        if (byte >= ' ' && byte != '"' && byte != '\\' &&
            (byte <= '~' || !self->style->ensures_ascii)) {
            at++;
            continue;
        }
        str_add(&self->out, str_slice(text, written, at));
        write_escape(&self->out, str_next(text, &at));
        written = at;
    }
    str_add(&self->out, str_from(text, written));
    str_add_text(&self->out, "\"");
}

static void write_scalar(str_builder *out, py_value x) {
    if (x.type == PY_NONE)
        str_add_text(out, "null");
    else if (x.type == PY_BOOL)
        str_add_text(out, x.integer ? "true" : "false");
    else if (x.type == PY_FLOAT && !isfinite(x.real))
        str_add_text(out, isnan(x.real) ? "NaN" : x.real > 0 ? "Infinity" : "-Infinity");
    else if (py_is_number(x))
        py_add_repr(out, x);
    else
        py_fail_type(out->box, x, "something that JSON can hold");
}

static void write_key(json_writer *self, py_value key) {
    if (key.type == PY_STR) {
        write_string(self, key.text);
    } else {
        str_add_text(&self->out, "\"");
        write_scalar(&self->out, key);
        str_add_text(&self->out, "\"");
    }
    str_add(&self->out, self->style->key_separator);
}

static void start_line(json_writer *self) {
    if (!self->style->indent)
        return;
    str_add_text(&self->out, "\n");
    str_add_repeated(&self->out, *self->style->indent, self->level);
}

static void write_value(json_writer *self, py_value x);

static void write_container(json_writer *self, py_value x) {
    sandbox *box = self->out.box;
    bool is_dict = x.type == PY_DICT;
    size_t count = py_length(box, x);
    py_pair *pairs = is_dict ? x.dict->pairs : NULL;
    if (is_dict && self->style->sorts_keys) {
        pairs = sandbox_copy(box, pairs, count * sizeof *pairs);
        py_sort(box, pairs, count, false);
    }
    str_add_text(&self->out, is_dict ? "{" : "[");
    self->level++;
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            str_add(&self->out, self->style->item_separator);
        start_line(self);
        if (is_dict)
            write_key(self, pairs[i].key);
        write_value(self, is_dict ? pairs[i].value : x.items[i]);
    }
    self->level--;
    if (count > 0)
        start_line(self);
    str_add_text(&self->out, is_dict ? "}" : "]");
}

static void write_value(json_writer *self, py_value x) {
    sandbox_enter(self->out.box);
    if (x.type == PY_STR)
        write_string(self, x.text);
    else if (x.type == PY_DICT || x.type == PY_LIST || x.type == PY_TUPLE)
        write_container(self, x);
    else
        write_scalar(&self->out, x);
    sandbox_leave(self->out.box);
}

py_str py_to_json(sandbox *box, py_value x, const json_style *style) {
    json_writer self = {.out = {.box = box}, .style = style};
    write_value(&self, x);
    return str_built(&self.out);
}
