/* Autograd's part of a context: `c->autograd`. */
#pragma once

#include "hp/base.h"

typedef struct autograd_context {
    uint64_t nodes_recorded;
    struct solution_cache *solutions; /* the sharding solver's; NULL until an op on DTensors */
    double dry_run_flops;             /* an estimate of the arithmetic of the ops in dry runs */
    /* Unless it is NULL, each op calls it first; it ends a computation by recording an error. */
    void (*check_interruption)(hp_ctx *c);
} autograd_context;
