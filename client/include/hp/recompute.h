/* Trading time or disk for the memory of activations: recompute is activation checkpointing, and
 * swap is activation offload. No result changes by a bit. hp/wrappers.h applies these to a model
 * from outside, and docs/memory.md tells how to choose. */
#pragma once

#include "hp/base.h"

/* What becomes of an op's results between the forward of a recomputed block and its backward. */
typedef enum hp_retention {
    HP_RETENTION_RECOMPUTE = 0, /* they are freed, and computed again */
    HP_RETENTION_SAVE = 1,      /* they stay in memory, and the recomputation skips the op */
    HP_RETENTION_SWAP = 2       /* they wait in the swap file, and the op is skipped */
} hp_retention;

typedef struct hp_op_info {
    uint64_t size;
    const char *name;  /* as hp_node_name gives it */
    const char *path;  /* of the module that runs it */
    int64_t bytes;     /* of its results; 0 for an hp_custom_op, which has yet to run */
    int64_t is_costly; /* a matmul, convolution or attention: slow for its results' size */
} hp_op_info;

/* A policy is asked during the forward, once for each op that is not a view. It must not use the
 * context. */
typedef hp_retention (*hp_policy)(void *payload, const hp_op_info *op);

/* Selective recompute: saves the costly ops, and recomputes the rest. It needs no payload. */
HP_API hp_retention hp_policy_save_costly(void *payload, const hp_op_info *op);

typedef struct hp_recompute_options {
    uint64_t size;
    hp_policy policy; /* by default everything is recomputed */
    void *policy_payload;
    hp_destructor policy_destroy;
    /* Not 0: the forward's random numbers are not saved, and the recomputation draws the next ones.
     * A block that draws any then gets wrong gradients. */
    int64_t fresh_random;
} hp_recompute_options;

/* Calls `block` without keeping its intermediates, and calls it again when backward needs them. Its
 * payload must last until then, so give it a destructor rather than a place on the stack.
 *
 * Arguments that are not tensors go in the payload. Inputs and outputs may be NULL, and there can
 * be up to 32 of each. Gradients reach every tensor that the block uses, however it got it. A call
 * without any tensor input is a warning.
 *
 * The recomputation has the forward's random numbers and modes. It must run the same ops on the
 * same tensors, or it fails and names the op. Once backward has what it needs, the remaining ops
 * compute nothing and give meta tensors. It does not repeat hooks, warnings, backward passes,
 * updates to buffers, or writes to tensors from outside the block. */
HP_API hp_status hp_recompute(hp_ctx *c, const hp_callback *block, const hp_tensor *inputs,
                              int64_t input_count, hp_tensor *outputs, int64_t output_count,
                              const hp_recompute_options *options);

/* Whether a block is being recomputed. With it a block guards side effects that the library cannot
 * see, such as counting or printing. The guarded code can read tensors, but run no op. */
HP_API bool hp_ctx_is_replaying(const hp_ctx *c);

/* Calls `block` once, and moves what it saves for backward to the context's swap file, or from a
 * GPU to host memory. Parameters, wrapped memory, tensors under 4 KiB and small views of large ones
 * stay. A full disk is an HP_ERROR_FILE from this call. */
HP_API hp_status hp_swap(hp_ctx *c, const hp_callback *block, const hp_tensor *inputs,
                         int64_t input_count, hp_tensor *outputs, int64_t output_count);
