/* How a template frames an assistant's turn, as its renderings of made-up conversations show. */
#pragma once

#include "common/text/text.h"
#include "template/conversation.h"

typedef enum turn_cause { TURN_AFTER_USER, TURN_AFTER_TOOL, TURN_CAUSES } turn_cause;

/* All zeros is a format of which nothing is known. */
typedef struct turn_format {
    bool is_marked;  /* by generation blocks */
    bool is_tracked; /* one pass of a loop writes the turn, and no other message */
    /* The part of the generation prompt that such a pass writes. */
    phrase headers[TURN_CAUSES];
    phrase end_of_turn;
    bool ends_in_next_turn; /* as in GLM, where the next role's token ends the turn */
    bool ends_with_eos;     /* the template prints the variable eos_token there */
    bool needs_parts;       /* a content that is a string is left out or refused */
} turn_format;

/* Probes a template in an empty sandbox, and leaves that empty. `variables` may be NULL. What the
 * template refuses to render stays unknown. */
turn_format turn_format_find(sandbox *box, const jinja_statement *program,
                             const json_t *special_tokens, const json_t *variables);

/* The bytes with which both texts begin, less a token or word that they share only in part. */
size_t turn_shared_length(py_str a, py_str b);

/* The length of a token such as <|user|> with which a text begins, or 0. */
size_t turn_token_length(py_str text);
