/* The launcher's standard output and error. Writes wait in one queue until they cannot block, so a
 * reader that stalls holds up the workers' output but never the launcher's signals or deadlines. */
#pragma once

#include <stdbool.h>

#include "common/macros.h"
#include "common/program/list.h"

/* All zeros is an empty console. */
typedef struct console {
    list pending;
    const void *redrawer; /* whose line, ended by a carriage return, is the latest */
    int redrawn_target;
    int errors[3]; /* by descriptor: why it takes no more */
} console;

/* Queues a line with its end. A line that somebody else means to redraw is ended first. */
void console_add_line(console *self, const void *author, int target, const char *prefix,
                      const char *line, size_t length);

/* Ends the line that `author` means to redraw, if it is still the latest. */
void console_end_line(console *self, const void *author);

/* Queues a message of hpctl's own. */
void console_say(console *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* The descriptor that must become writable before console_write, or -1 if nothing is queued. */
int console_next_target(const console *self);
void console_write(console *self);

/* Whether to stop reading from the workers for now. */
bool console_is_behind(const console *self);

void console_discard(console *self);
