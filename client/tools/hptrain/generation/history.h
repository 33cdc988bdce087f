/* A chat's messages, and the prompt that they make. */
#pragma once

#include <jansson.h>

#include "hptrain/invocation/run.h"

typedef struct chat_history {
    const hptrain_run *run;
    int64_t window; /* the most tokens of a prompt with its answer */
    json_t *messages;
} chat_history;

/* Begins a history with --system, if that is given. */
chat_history history_create(const hptrain_run *run);
void history_destroy(chat_history *self);

/* Adds a message, whose text is valid UTF-8. */
void history_add(chat_history *self, const char *role, const char *text, size_t length);

/* Takes back the last message. */
void history_undo(chat_history *self);

/* The int64 tokens that ask for an answer to the last message. If they leave too little of the
 * window, the oldest turns are forgotten. If the last message alone leaves none, nothing is
 * forgotten, and the tokens are its own. */
hp_tensor history_prompt(hp_ctx *c, chat_history *self);
