/* Renders conversations for the rest of the library. */
#pragma once

#include <jansson.h>

#include "common/failure.h"
#include "hp/chat.h"

/* Bytes [start, end) of a text. */
typedef struct chat_span {
    size_t start;
    size_t end;
    size_t message; /* the index of the assistant's message that says it */
} chat_span;

typedef struct chat_request {
    const json_t *messages;  /* an array of objects; a key whose value is null counts as missing */
    const json_t *tools;     /* an array, or NULL */
    const json_t *variables; /* an object, or NULL */
    bool adds_generation_prompt;
    bool finds_spans;
} chat_request;

/* It lasts until the template renders again. */
typedef struct chat_rendering {
    const char *text; /* valid UTF-8, and terminated */
    size_t length;
    /* What the assistant says, with its tool calls and its end of turn but not its header. They are
     * in order, and none is empty or overlaps another. */
    const chat_span *spans;
    size_t span_count;
} chat_rendering;

const hp_chat_template_info *chat_template_info(const hp_chat_template *self);

/* Renders a conversation. A failure, such as the template's raise_exception, names the template and
 * its line, and leaves the template usable. It serves one thread at a time. */
bool chat_template_render(hp_chat_template *self, const chat_request *request, chat_rendering *out,
                          failure *why);
