/* The kernels' part of a context: `c->kernels`. */
#pragma once

#include <stdbool.h>

#include "kernels/rope_cache.h"

typedef struct kernels_context {
    const struct kernel_family *family; /* NULL until the first kernel runs */
    bool has_used_blas;
    rope_cache rope;
} kernels_context;
