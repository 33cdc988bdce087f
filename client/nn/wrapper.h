/* The wrapper for activation checkpointing, PyTorch's checkpoint_wrapper, which modules and
 * functions share. */
#pragma once

#include "autograd/recompute/recompute.h"
#include "hp/wrappers.h"

typedef struct wrapper wrapper;

/* A new reference to a wrapper, or NULL after an error. It takes over the payloads in either
 * case. */
wrapper *wrapper_create(hp_ctx *c, const hp_wrapper_options *given);

/* Calls `block` as a recomputed block, or through the user's function if the wrapper has one. */
void wrapper_call(hp_ctx *c, wrapper *self, closure *block, const block_operands *io);
