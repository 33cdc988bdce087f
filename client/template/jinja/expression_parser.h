/* Parses the expressions in a template's tags. */
#pragma once

#include "template/jinja/syntax.h"
#include "template/jinja/token_stream.h"

/* A node on the line of the last token that was taken. */
jinja_expression *expression_create(token_stream *tokens, jinja_expression_kind kind,
                                    jinja_expression *left);

jinja_expression *expression_parse(token_stream *tokens);

/* One expression, or a tuple of several without parentheses. Where an `if` means something else,
 * as in a `for`, it does not take `a if b else c`. */
jinja_expression *expression_parse_tuple(token_stream *tokens, bool takes_conditional);

/* A filter after its `|`, which applies to `input`. */
jinja_expression *expression_parse_filter(token_stream *tokens, jinja_expression *input);
