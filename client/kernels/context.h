/* The kernels' part of a context: `c->kernels`. */
#pragma once

#include "common/text/text.h"

typedef struct kernels_context {
    const struct kernel_family *family; /* NULL until the first kernel runs */
    phrase description;                 /* what hp_ctx_kernels has returned */
    bool has_used_blas;
} kernels_context;
