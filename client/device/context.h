/* The devices' part of a context: `c->devices`. */
#pragma once

typedef struct devices_context {
    struct gpu *first_gpu;   /* of those that are open, which they stay until the context ends */
    struct gpu *current_gpu; /* where kernels run; NULL for the CPU */
} devices_context;
