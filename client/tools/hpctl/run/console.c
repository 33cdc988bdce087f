/* Queues the launcher's output in pieces that a writable pipe is sure to take whole. */
#include "hpctl/run/console.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/failure.h"
#include "common/program/must.h"
#include "common/text/text.h"

enum { MOST_PIECES = 64 };

typedef struct output_piece {
    int target;
    size_t written;
    size_t size;
    char bytes[PIPE_BUF];
} output_piece;

static void add_bytes(console *self, int target, const char *bytes, size_t length) {
    while (length > 0 && self->errors[target] == 0) {
        output_piece *last =
            self->pending.count > 0 ? self->pending.items[self->pending.count - 1] : NULL;
        if (!last || last->target != target || last->size == sizeof last->bytes) {
            last = must_allocate(1, sizeof *last);
            last->target = target;
            list_append(&self->pending, last);
        }
        size_t fitting =
            (size_t)min_i64((int64_t)length, (int64_t)(sizeof last->bytes - last->size));
        memcpy(last->bytes + last->size, bytes, fitting);
        last->size += fitting;
        bytes += fitting;
        length -= fitting;
    }
}

void console_end_line(console *self, const void *author) {
    if (!author || self->redrawer != author)
        return;
    add_bytes(self, self->redrawn_target, "\n", 1);
    self->redrawer = NULL;
}

void console_add_line(console *self, const void *author, int target, const char *prefix,
                      const char *line, size_t length) {
    if (self->redrawer != author)
        console_end_line(self, self->redrawer);
    add_bytes(self, target, prefix, strlen(prefix));
    add_bytes(self, target, line, length);
    self->redrawer = line[length - 1] == '\r' ? author : NULL;
    self->redrawn_target = target;
}

void console_say(console *self, const char *format, ...) {
    char line[FAILURE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    size_t length = strlen(line);
    text_make_printable(line, length, "");
    line[length] = '\n';
    console_add_line(self, self, STDERR_FILENO, "hpctl: ", line, length + 1);
}

int console_next_target(const console *self) {
    return self->pending.count > 0 ? ((const output_piece *)self->pending.items[0])->target : -1;
}

void console_write(console *self) {
    output_piece *first = self->pending.items[0];
    int *error = &self->errors[first->target];
    long written =
        *error ? 0
               : write(first->target, first->bytes + first->written, first->size - first->written);
    if (written < 0 && errno != EAGAIN && errno != EINTR) {
        *error = errno;
        console_say(self, "cannot pass the workers' output on: %s", strerror(*error));
    }
    first->written += written > 0 ? (size_t)written : 0;
    if (*error || first->written == first->size) {
        free(first);
        list_remove(&self->pending, 0, 1);
    }
}

bool console_is_behind(const console *self) {
    return self->pending.count >= MOST_PIECES;
}

void console_discard(console *self) {
    list_clear(&self->pending, free);
}
