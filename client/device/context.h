/* The devices' part of a context: `c->devices`. */
#pragma once

#include <stdbool.h>

typedef struct devices_context {
    struct gpu *first_gpu;   /* of those that are open, which they stay until the context ends */
    struct gpu *current_gpu; /* where kernels run; NULL for the CPU */
    /* The GPU whose memory a dry run is counting, or NULL. It may be only a description. */
    const struct gpu *planned_gpu;
    /* The op whose kernel is running on a GPU has a bfloat16 operand, which the kernel may have got
     * as a float32 copy. Fast math rounds the products of such an op. */
    bool is_mixed_precision;
} devices_context;
