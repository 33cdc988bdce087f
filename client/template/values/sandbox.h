/* The limits under which a template is parsed or rendered, and the memory that it uses. A failure
 * leaves by longjmp, as in Lua, so code in a sandbox holds nothing but the sandbox's memory. */
#pragma once

#include <setjmp.h>

#include "common/failure.h"

enum {
    SANDBOX_BYTES_IN_STEP = 16, /* that are copied, searched or compared */
    SANDBOX_MOST_DEPTH = 400,
    SANDBOX_MOST_MEMORY = 512 << 20,
    SANDBOX_MOST_TEXT = 64 << 20,
    SANDBOX_TAILS = 16
};

/* The unused room behind a result of sandbox_join. */
typedef struct sandbox_tail {
    char *start;
    size_t room;
} sandbox_tail;

/* All zeros, with the first three fields, is an empty sandbox. */
typedef struct sandbox {
    const char *origin; /* the template's name, with which failures begin */
    int64_t date;       /* for strftime_now */
    int most_steps;
    int line; /* of the template, or 0 */
    int64_t steps;
    int depth;
    size_t memory;
    struct sandbox_block *blocks;
    sandbox_tail unused;
    sandbox_tail tails[SANDBOX_TAILS]; /* the latest first */
    failure *why;
    jmp_buf escape;
} sandbox;

/* Calls `work`. Returns false if that has called sandbox_fail. */
bool sandbox_run(sandbox *self, void (*work)(sandbox *, void *), void *argument, failure *why);

/* Frees all the memory, and counts the steps from 0 again. */
void sandbox_clear(sandbox *self);

/* A point to which the memory can be rewound. */
typedef struct sandbox_point {
    struct sandbox_block *blocks;
    sandbox_tail unused;
    size_t memory;
} sandbox_point;

sandbox_point sandbox_here(const sandbox *self);

/* Frees what has been allocated since a point. Nothing older may refer to it. */
void sandbox_rewind(sandbox *self, sandbox_point point);

_Noreturn void sandbox_fail(sandbox *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Fails with "`what` is past the limit of `limit` `unit`". */
_Noreturn void sandbox_exceed(sandbox *self, const char *what, int limit, const char *unit);

static inline void sandbox_step(sandbox *self, size_t steps) {
    self->steps += (int64_t)steps;
    if (self->steps > self->most_steps)
        sandbox_exceed(self, "the work", self->most_steps, "steps");
}

static inline void sandbox_step_over(sandbox *self, size_t bytes) {
    sandbox_step(self, 1 + bytes / SANDBOX_BYTES_IN_STEP);
}

/* These two surround each level of a recursion. */
static inline void sandbox_enter(sandbox *self) {
    sandbox_step(self, 1);
    if (++self->depth > SANDBOX_MOST_DEPTH)
        sandbox_exceed(self, "the nesting", SANDBOX_MOST_DEPTH, "levels");
}

static inline void sandbox_leave(sandbox *self) {
    self->depth--;
}

/* Memory for an array, which is not zeroed and lasts until sandbox_clear. */
void *sandbox_allocate(sandbox *self, size_t count, size_t size) __attribute__((returns_nonnull));

void *sandbox_copy(sandbox *self, const void *data, size_t bytes) __attribute__((returns_nonnull));

/* A copy of a struct in the sandbox: SANDBOX_NEW(box, point, .x = 1). */
#define SANDBOX_NEW(self, type, ...) \
    ((type *)sandbox_copy(self, &(type){__VA_ARGS__}, sizeof(type)))

/* As array_reserve, but new room is not zeroed. */
void *sandbox_reserve(sandbox *self, void *items, size_t *capacity, size_t needed, size_t size)
    __attribute__((returns_nonnull));

/* Two blocks as one. Neither changes. Joining to a recent result copies only the second block, so
 * a text or list that grows in a loop takes linear time and memory. */
void *sandbox_join(sandbox *self, const void *first, size_t first_bytes, const void *second,
                   size_t second_bytes);
