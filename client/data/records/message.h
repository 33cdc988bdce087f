/* One message of a conversation, in the form that chat templates expect. */
#pragma once

#include <jansson.h>

#include "common/failure.h"

/* Templates disagree on two things about a call of a tool, so a message can be written for each. */
typedef enum call_style {
    STYLE_USUAL,          /* the arguments are an object, and the content may be missing */
    STYLE_WITH_CONTENT,   /* a missing content is an empty string */
    STYLE_TEXT_ARGUMENTS, /* as the last, and arguments that came as JSON in a string stay so */
    CALL_STYLES
} call_style;

typedef struct message_style {
    call_style calls;
    bool keeps_parts; /* a content that is a list of parts stays one, with a single part */
} message_style;

/* A new object with a role and a content, made of a message of OpenAI's or ShareGPT's kind. NULL
 * after a failure, which completes a sentence whose subject is the message. */
json_t *message_read(json_t *given, message_style style, failure *complaint);

/* A new message that says a text. */
json_t *message_create(const char *role, json_t *content);

bool message_has_role(const json_t *self, const char *role);

/* Whether chat templates commonly print messages of this one's role. */
bool message_has_known_role(const json_t *self);

/* False for a message with a "weight" of 0, or a "train" or "loss" of false. */
bool message_may_train(const json_t *self);

/* A new reference to a value or, if that is a string, to what it spells in JSON or as a list
 * of Python's, as in a table's cell. NULL after a failure, which names it as `name`. */
json_t *message_unquote(json_t *value, const char *name, failure *complaint);

/* Removes every key whose value is null, at any depth. */
void message_drop_nulls(json_t *value);
