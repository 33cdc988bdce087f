/* A parser's place among the tokens. */
#pragma once

#include "template/jinja/lexer.h"

typedef struct token_stream {
    sandbox *box;
    const jinja_token *next;
    /* Inside an `if`, as in Jinja, an unknown filter or test fails only if it is reached. */
    int open_conditions;
} token_stream;

/* Whether a token is this name or operator. */
static inline bool jinja_token_is(const jinja_token *token, const char *text) {
    return (token->kind == JINJA_NAME || token->kind == JINJA_OPERATOR) &&
           str_is(token->text, text);
}

static inline bool token_stream_sees(const token_stream *self, const char *text) {
    return jinja_token_is(self->next, text);
}

/* Takes the next token, which is not the last. */
const jinja_token *token_stream_take(token_stream *self);

/* Takes the next token if it is this name or operator. */
bool token_stream_skip(token_stream *self, const char *text);

/* Fails at the next token, in place of which `expected` should be. */
_Noreturn void token_stream_fail(const token_stream *self, const char *expected);

/* These take the next token, or fail if it is another. `what` names the kind. */
void token_stream_expect(token_stream *self, const char *text);
py_str token_stream_expect_kind(token_stream *self, jinja_token_kind kind, const char *what);
