/* The parallel plans' part of a context: `c->parallel`. */
#pragma once

typedef struct parallel_context {
    struct publications *publications; /* the layouts sent to hpd's registry, or NULL */
} parallel_context;
