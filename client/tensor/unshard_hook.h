/* How a parallel plan stands between a parameter and the code that uses it. */
#pragma once

#include "tensor/tensor.h"

typedef struct unshard_hook {
    object base;
    /* What code that asks for the parameter gets: itself, a gathered copy or a stand-in on meta. A
     * new reference, or NULL after an error. */
    tensor *(*unshard)(hp_ctx *c, struct unshard_hook *self);
    /* A gathered copy's storage once more, for backward. Borrowed, or NULL after an error. */
    storage *(*regather)(hp_ctx *c, struct unshard_hook *self);
} unshard_hook;
