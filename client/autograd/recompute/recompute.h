/* Activation checkpointing (recompute) and activation offload (swap) for a block that is a closure
 * already. hp/recompute.h has the public forms. */
#pragma once

#include "hp/recompute.h"
#include "runtime/closure.h"
#include "runtime/context.h"

/* The inputs of a block, and the array that takes its outputs. */
typedef struct block_operands {
    const hp_tensor *inputs;
    int64_t input_count;
    hp_tensor *outputs;
    int64_t output_count;
} block_operands;

/* A pointer to block_operands that last as long as the enclosing C block. */
#define BLOCK_OPERANDS(in, in_count, out, out_count) \
    (&(block_operands){                              \
        .inputs = (in), .input_count = (in_count), .outputs = (out), .output_count = (out_count)})

/* As hp_recompute, but it borrows the policy's payload. After an error the outputs are poison. */
void recompute_block(hp_ctx *c, closure *block, const block_operands *io,
                     const hp_recompute_options *options);

/* Calls the destructor of the policy's payload, if there is one. */
void recompute_destroy_policy(const hp_recompute_options *options);

/* The tensors that are saved for backward between these two calls are offloaded. The second takes
 * what the first returned. */
save_destination offload_scope_begin(hp_ctx *c);
void offload_scope_end(hp_ctx *c, save_destination outer);
