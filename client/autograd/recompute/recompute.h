/* Recompute and swap for a block that is a closure already. Both check the operands, and leave the
 * outputs as poison after an error. */
#pragma once

#include "hp/recompute.h"
#include "runtime/closure.h"
#include "runtime/context.h"

typedef struct block_operands {
    const hp_tensor *inputs;
    int64_t input_count;
    hp_tensor *outputs;
    int64_t output_count;
} block_operands;

/* It borrows the policy's payload. */
void recompute_block(hp_ctx *c, closure *block, const block_operands *io,
                     const hp_recompute_options *options);

void recompute_destroy_policy(const hp_recompute_options *options);

/* Around code whose saved tensors are to be swapped. */
save_destination swap_begin(hp_ctx *c);
void swap_end(hp_ctx *c, save_destination outer);
