/* Collects generated text, and prints it as it comes. */
#pragma once

#include "hptrain/invocation/run.h"

/* All zeros is an empty one that prints. */
typedef struct streamer {
    const char *stop; /* a text that ends the stream and is no part of it; or NULL */
    bool is_silent;
    char *text;
    size_t length;
    size_t capacity;
    size_t printed;
} streamer;

/* Adds bytes, and prints all but what may be the start of a character or of `stop`. Whatever is not
 * UTF-8 or could command a terminal is printed as '?'. False once `stop` has come. */
bool streamer_add(hp_ctx *c, streamer *self, const char *bytes, size_t count);

/* Prints the rest and a line feed. */
void streamer_finish(hp_ctx *c, streamer *self);

/* The text as `tokenizers` decodes it, with U+FFFD for what is not UTF-8; for free(). */
char *streamer_decode(const streamer *self, size_t *length);

void streamer_destroy(streamer *self);
