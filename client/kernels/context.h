/* The kernels' part of a context: `c->kernels`. */
#pragma once

#include <stdbool.h>

typedef struct kernels_context {
    const struct kernel_family *family; /* NULL until the first kernel runs */
    bool has_used_blas;
} kernels_context;
