/* How a parallel plan stands between a parameter and the code that uses it. */
#pragma once

#include "tensor/tensor.h"

typedef struct lender {
    object base;
    /* What code that asks for the parameter gets: itself, a gathered copy or a stand-in on meta. A
     * new reference, or NULL after an error. */
    tensor *(*lend)(hp_ctx *c, struct lender *self);
    /* A gathered copy's storage once more, for backward. Borrowed, or NULL after an error. */
    storage *(*gather)(hp_ctx *c, struct lender *self);
} lender;
