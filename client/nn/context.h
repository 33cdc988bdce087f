/* The modules' part of a context: `c->nn`. */
#pragma once

#include "runtime/context.h"

enum { INIT_DEEPEST_NESTING = 32 };

typedef struct nn_context {
    uint64_t parameters_added; /* to any module; a cached list of parameters is as of one count */
    init_scope outer_scopes[INIT_DEEPEST_NESTING]; /* for hp_init_on_device_end, by their depth */
} nn_context;
