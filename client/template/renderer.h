/* One parsed chat template, with the memory of its latest rendering. */
#pragma once

#include "template/turn_format.h"

enum { CHAT_MOST_STEPS = 100 * 1000 * 1000 };

/* What the pointers lead to must outlast the renderer. */
typedef struct chat_renderer_settings {
    const char *origin;           /* for messages */
    const json_t *special_tokens; /* an object of texts, or NULL */
    int64_t date;
    int most_steps; /* in one rendering */
} chat_renderer_settings;

/* All zeros is closed. */
typedef struct chat_renderer {
    const json_t *special_tokens;
    const jinja_statement *program;
    sandbox program_memory;
    sandbox work;
    turn_format format;        /* without variables */
    json_t *variables;         /* a copy of the latest that spans were found with, or NULL */
    turn_format varied_format; /* with those */
} chat_renderer;

/* Parses valid UTF-8. Close the renderer whether or not this succeeds. */
bool chat_renderer_open(chat_renderer *self, py_str text, const chat_renderer_settings *settings,
                        failure *why);
void chat_renderer_close(chat_renderer *self);

/* As chat_template_render. */
bool chat_renderer_render(chat_renderer *self, const chat_request *request, chat_rendering *out,
                          failure *why);
