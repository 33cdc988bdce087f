/* The modules' part of a context: `c->nn`. */
#pragma once

#include <stdint.h>

typedef struct nn_context {
    uint64_t parameters_added; /* to any module; a cached list of parameters is as of one count */
} nn_context;
