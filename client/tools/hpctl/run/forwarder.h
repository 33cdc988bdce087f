/* Passes a child's output on, whole line by whole line, each with the child's prefix. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"
#include "hpctl/run/console.h"

enum { FORWARDER_LONGEST_LINE = 8192 }; /* a longer one is passed on in parts */

typedef struct forwarder {
    int source; /* -1 once it has ended */
    console *console;
    int target;
    phrase prefix;
    bool follows_return; /* the last line ended in a carriage return */
    size_t filled;
    char line[FORWARDER_LONGEST_LINE];
} forwarder;

/* Opens a pipe to the console. Gives the descriptor for the child to write to, or -1. It is a
 * terminal if `target` is one, so that the child buffers and draws as it would there. */
int forwarder_open(forwarder *self, console *output, int target, const char *prefix, failure *why);

/* Passes on what can be read now. False if that was nothing. */
bool forwarder_pump(forwarder *self);

/* Passes on all that is left, and closes the source. */
void forwarder_finish(forwarder *self);
