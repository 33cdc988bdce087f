/* The models' part of a context: `c->models`. */
#pragma once

typedef struct models_context {
    struct registered_architecture *architectures; /* the newest first; the context owns each */
} models_context;
