/* Counts a template's steps and memory, and ends its run at a failure. */
#include "template/values/sandbox.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "common/text/text.h"

enum { BLOCK_BYTES = 32 << 10, SHORTEST_WITH_TAIL = 256 };

typedef struct sandbox_block {
    struct sandbox_block *next;
    max_align_t data[];
} sandbox_block;

static bool try_work(sandbox *self, void (*work)(sandbox *, void *), void *argument) {
    if (setjmp(self->escape) != 0)
        return false;
    work(self, argument);
    return true;
}

bool sandbox_run(sandbox *self, void (*work)(sandbox *, void *), void *argument, failure *why) {
    self->why = why;
    self->line = 0;
    self->depth = 0;
    locale_t own = text_use_c_locale();
    bool has_succeeded = try_work(self, work, argument);
    uselocale(own);
    return has_succeeded;
}

void sandbox_clear(sandbox *self) {
    sandbox_rewind(self, (sandbox_point){0});
    self->steps = 0;
}

sandbox_point sandbox_here(const sandbox *self) {
    return (sandbox_point){.blocks = self->blocks, .unused = self->unused, .memory = self->memory};
}

void sandbox_rewind(sandbox *self, sandbox_point point) {
    while (self->blocks != point.blocks) {
        sandbox_block *next = self->blocks->next;
        free(self->blocks);
        self->blocks = next;
    }
    self->unused = point.unused;
    self->memory = point.memory;
    memset(self->tails, 0, sizeof self->tails);
}

void sandbox_fail(sandbox *self, const char *format, ...) {
    failure cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    if (self->line > 0)
        failure_format(self->why, "%s, line %d: %s", self->origin, self->line, cause.text);
    else
        failure_format(self->why, "%s: %s", self->origin, cause.text);
    text_make_printable(self->why->text, strlen(self->why->text), "");
    longjmp(self->escape, 1);
}

void sandbox_exceed(sandbox *self, const char *what, int limit, const char *unit) {
    sandbox_fail(self, "%s is past the limit of %d %s", what, limit, unit);
}

static _Noreturn void exceed_memory(sandbox *self) {
    sandbox_exceed(self, "the memory", SANDBOX_MOST_MEMORY / MIB, "MiB");
}

static void *add_block(sandbox *self, size_t bytes) {
    if (bytes > SANDBOX_MOST_MEMORY - self->memory)
        exceed_memory(self);
    sandbox_block *block = malloc(sizeof *block + bytes);
    if (!block)
        sandbox_fail(self, "out of memory");
    block->next = self->blocks;
    self->blocks = block;
    self->memory += bytes;
    return block->data;
}

static void *take(sandbox_tail *tail, size_t bytes) {
    char *start = tail->start;
    tail->start += bytes;
    tail->room -= bytes;
    return start;
}

void *sandbox_allocate(sandbox *self, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SANDBOX_MOST_MEMORY)
        exceed_memory(self);
    bytes = (size_t)round_up(max_i64((int64_t)bytes, 1), alignof(max_align_t));
    if (bytes > BLOCK_BYTES / 4)
        return add_block(self, bytes);
    if (bytes > self->unused.room)
        self->unused = (sandbox_tail){.start = add_block(self, BLOCK_BYTES), .room = BLOCK_BYTES};
    return take(&self->unused, bytes);
}

static void fill(sandbox *self, void *to, const void *from, size_t bytes) {
    sandbox_step_over(self, bytes);
    if (bytes > 0)
        memcpy(to, from, bytes);
}

void *sandbox_copy(sandbox *self, const void *data, size_t bytes) {
    void *copy = sandbox_allocate(self, bytes, 1);
    fill(self, copy, data, bytes);
    return copy;
}

void *sandbox_reserve(sandbox *self, void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    size_t grown = array_grown_capacity(*capacity, needed);
    void *moved = sandbox_allocate(self, grown, size);
    if (items)
        fill(self, moved, items, *capacity * size);
    *capacity = grown;
    return moved;
}

/* Makes `tail` the latest, in place of the one at `index`. */
static void promote(sandbox *self, size_t index, sandbox_tail tail) {
    memmove(self->tails + 1, self->tails, index * sizeof tail);
    self->tails[0] = tail;
}

void *sandbox_join(sandbox *self, const void *first, size_t first_bytes, const void *second,
                   size_t second_bytes) {
    bool is_long = first_bytes >= SHORTEST_WITH_TAIL;
    for (size_t i = 0; is_long && i < SANDBOX_TAILS; i++) {
        sandbox_tail tail = self->tails[i];
        if (tail.start == (const char *)first + first_bytes && tail.room > second_bytes) {
            char *joined = tail.start - first_bytes;
            fill(self, take(&tail, second_bytes), second, second_bytes);
            promote(self, i, tail);
            return joined;
        }
    }
    size_t bytes = first_bytes + second_bytes;
    size_t room = is_long ? bytes / 2 : 0;
    char *joined = sandbox_allocate(self, bytes + room, 1);
    fill(self, joined, first, first_bytes);
    fill(self, joined + first_bytes, second, second_bytes);
    if (is_long)
        promote(self, SANDBOX_TAILS - 1, (sandbox_tail){.start = joined + bytes, .room = room});
    return joined;
}
