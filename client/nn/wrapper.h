/* The recompute wrapper, which modules and functions share. */
#pragma once

#include "autograd/recompute/recompute.h"
#include "hp/wrappers.h"

typedef struct wrapper wrapper;

/* A counted object, or NULL after an error. It takes over the payloads in either case. */
wrapper *wrapper_create(hp_ctx *c, const hp_wrapper_options *given);

void wrapper_call(hp_ctx *c, wrapper *self, closure *block, const block_operands *io);
