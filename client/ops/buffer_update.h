/* How a trainer takes over the updates to buffers while a loss function runs. */
#pragma once

#include "autograd/op.h"

typedef struct deferral {
    /* The addend broadcasts to the buffer. */
    void (*take)(hp_ctx *c, struct deferral *self, tensor *buffer, double keep, tensor *addend);
} deferral;

/* One that drops them. */
deferral *buffer_update_ignored(void);

/* buffer = keep * buffer + addend, in float64. It cannot fail. */
void buffer_update_now(hp_ctx *c, tensor *buffer, double keep, tensor *addend);
