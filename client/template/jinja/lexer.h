/* Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on. */
#pragma once

#include "template/values/value.h"

typedef enum jinja_token_kind {
    JINJA_END_OF_TEMPLATE,
    JINJA_TEXT, /* outside the tags */
    JINJA_BLOCK_BEGIN,
    JINJA_BLOCK_END,
    JINJA_PRINT_BEGIN,
    JINJA_PRINT_END,
    JINJA_NAME,
    JINJA_OPERATOR,
    JINJA_LITERAL
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    int line;
    py_str text;
    py_value literal;
} jinja_token;

/* The tokens of valid UTF-8, up to a JINJA_END_OF_TEMPLATE. They do not refer to `source`. */
const jinja_token *jinja_tokenize(sandbox *box, py_str source);
