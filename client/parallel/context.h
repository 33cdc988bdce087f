/* The parallel plans' part of a context: `c->parallel`. */
#pragma once

typedef struct parallel_context {
    struct publications *publications; /* layouts told to hpd's registry; NULL until the first */
} parallel_context;
