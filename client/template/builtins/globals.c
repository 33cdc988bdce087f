/* Jinja's range, dict and namespace, and what `transformers` adds to them. */
#include "template/builtins/globals.h"

#include <ctype.h>
#include <time.h>

#include "common/text/text.h"
#include "template/values/print.h"

/* The first is the limit of Jinja's own sandbox. */
enum { LONGEST_RANGE = 100000, LONGEST_DIRECTIVE = 3, STEPS_TO_FORMAT = 20 };

static py_value range(const builtin_call *call) {
    sandbox *box = call->box;
    int64_t first = call->is_given[1] ? py_as_int(box, call->arguments[0]) : 0;
    int64_t end = py_as_int(box, call->arguments[call->is_given[1]]);
    int64_t step = py_as_int(box, builtin_argument(call, 2, py_int(1)));
    if (step == 0)
        sandbox_fail(box, "a range's step is 0");
    uint64_t count = 0;
    if (step > 0 && first < end)
        count = ((uint64_t)end - (uint64_t)first - 1) / (uint64_t)step + 1;
    else if (step < 0 && first > end)
        count = ((uint64_t)first - (uint64_t)end - 1) / -(uint64_t)step + 1;
    if (count > LONGEST_RANGE)
        sandbox_exceed(box, "a range", LONGEST_RANGE, "items");
    return (py_value){.type = PY_RANGE, .count = count, .first = first, .step = step};
}

static void update(sandbox *box, py_dict *dict, const py_dict *other) {
    for (size_t i = 0; i < other->count; i++)
        py_set(box, dict, other->pairs[i].key, other->pairs[i].value);
}

static void update_from_pairs(sandbox *box, py_dict *dict, py_value x) {
    py_value pairs = py_iterate(box, x);
    for (size_t i = 0; i < pairs.count; i++) {
        py_value pair = py_iterate(box, py_at(pairs, i));
        if (pair.count != 2)
            sandbox_fail(box, "a dict is made of pairs, but an item has %zu values", pair.count);
        py_set(box, dict, py_at(pair, 0), py_at(pair, 1));
    }
}

static py_value make_dict(const builtin_call *call) {
    py_value result = py_new_dict(call->box);
    for (size_t i = 0; i < call->given->count; i++) {
        py_value source = call->given->items[i];
        if (source.type == PY_DICT)
            update(call->box, result.dict, source.dict);
        else
            update_from_pairs(call->box, result.dict, source);
    }
    update(call->box, result.dict, &call->given->keywords);
    result.type = (py_type)call->variant;
    return result;
}

static py_value raise_exception(const builtin_call *call) {
    py_str message = py_to_str(call->box, call->arguments[0]);
    sandbox_fail(call->box, "the template says: %.*s", STR_SHOWN(message));
}

/* Adds a directive such as "%-d", as Python does for a time that has no zone. */
static void add_directive(str_builder *out, py_str directive, const struct tm *date) {
    sandbox_step(out->box, STEPS_TO_FORMAT);
    char letter = directive.bytes[directive.length - 1];
    phrase text = {""};
    if (letter == 'f')
        text = phrase_format("000000");
    else if (letter == 's') /* strftime would bring in this machine's zone */
        text = phrase_format("%lld", (long long)out->box->date);
    else if (letter != 'z' && letter != 'Z')
        strftime_l(text.text, sizeof text.text, phrase_format("%.*s", STR_SHOWN(directive)).text,
                   date, uselocale((locale_t)0));
    str_add_text(out, text.text);
}

static py_value strftime_now(const builtin_call *call) {
    py_str format = py_as_str(call->box, call->arguments[0]);
    struct tm date;
    if (!gmtime_r(&(time_t){call->box->date}, &date))
        sandbox_fail(call->box, "the date %lld is out of range", (long long)call->box->date);
    str_builder out = {.box = call->box};
    for (size_t at = 0, length; at < format.length; at += length) {
        py_str rest = str_from(format, at);
        length = rest.length >= LONGEST_DIRECTIVE && str_byte_is_in(rest.bytes[1], "-_^") ? 3 : 2;
        if (*rest.bytes == '%' && length <= rest.length &&
            (isalpha((uint8_t)rest.bytes[length - 1]) || rest.bytes[length - 1] == '%')) {
            add_directive(&out, str_slice(rest, 0, length), &date);
        } else {
            length = 1;
            str_add(&out, str_slice(rest, 0, length));
        }
    }
    return py_text(str_built(&out));
}

const template_builtin GLOBAL_FUNCTIONS[] = {{"range", range, "start stop step", 1},
                                             {"dict", make_dict, NULL, 0, PY_DICT},
                                             {"namespace", make_dict, NULL, 0, PY_NAMESPACE},
                                             {"raise_exception", raise_exception, "message", 1},
                                             {"strftime_now", strftime_now, "format", 1},
                                             {0}};
