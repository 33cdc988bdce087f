/* How a trainer takes over the updates to buffers while a loss function runs. */
#pragma once

#include "autograd/dispatch/dispatch.h"

typedef struct buffer_update_hook {
    /* The addend broadcasts to the buffer. */
    void (*defer)(hp_ctx *c, struct buffer_update_hook *self, tensor *buffer, double keep,
                  tensor *addend);
} buffer_update_hook;

/* One that drops them. */
buffer_update_hook *buffer_update_discarding_hook(void);

/* buffer = keep * buffer + addend, in float64. It cannot fail. */
void buffer_update_now(hp_ctx *c, tensor *buffer, double keep, tensor *addend);
