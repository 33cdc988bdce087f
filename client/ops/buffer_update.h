/* The hook by which a trainer defers the updates to buffers, such as running statistics, until its
 * step commits. */
#pragma once

#include "autograd/dispatch/dispatch.h"

typedef struct buffer_update_hook {
    /* Is called in place of buffer_update_now. The addend broadcasts to the buffer. */
    void (*defer)(hp_ctx *c, struct buffer_update_hook *self, tensor *buffer, double keep,
                  tensor *addend);
} buffer_update_hook;

/* A hook that drops every update. */
buffer_update_hook *buffer_update_discarding_hook(void);

/* buffer = keep * buffer + addend, in float64. It cannot fail. */
void buffer_update_now(hp_ctx *c, tensor *buffer, double keep, tensor *addend);
