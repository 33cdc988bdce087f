/* A conversation as a template's variables. */
#pragma once

#include "template/chat.h"
#include "template/jinja/interpreter.h"

typedef struct chat_conversation {
    sandbox *box;
    const jinja_statement *program;
    py_dict variables;
    py_dict *messages; /* an array, so a dict's address gives its index */
    py_value *values;  /* the same, as a template sees them */
    size_t count;
} chat_conversation;

/* Prepares a request as apply_chat_template does. `special_tokens` is an object of texts. */
chat_conversation conversation_prepare(sandbox *box, const jinja_statement *program,
                                       const json_t *special_tokens, const chat_request *request);

void conversation_set(chat_conversation *self, const char *name, py_value x);

/* Renders the first `count` messages. */
marked_output conversation_render(chat_conversation *self, size_t count, bool adds_prompt);

/* The text under a key of a message or of the variables, or an empty one. */
py_str conversation_text(const chat_conversation *self, const py_dict *dict, const char *key);

bool conversation_is_assistant(const chat_conversation *self, const py_dict *message);
