/* Values from JSON, and back as Python's json.dumps writes them. */
#pragma once

#include <jansson.h>

#include "template/values/value.h"

/* The value of `json`, whose strings it borrows. NULL gives None. */
py_value py_from_json(sandbox *box, const json_t *json);

/* The arguments of json.dumps. */
typedef struct json_style {
    bool ensures_ascii;
    bool sorts_keys;
    const py_str *indent; /* or NULL for one line */
    py_str item_separator;
    py_str key_separator;
} json_style;

py_str py_to_json(sandbox *box, py_value x, const json_style *style);
