/* DTensors: tensors with a layout. Their shape is that of the whole, and the ordinary ops give what
 * one process would have computed. docs/dtensor.md has the rules.
 *
 * Every worker of the mesh makes the same calls on them, also those that read values, as any of
 * them may communicate. All that give a tensor from a tensor are differentiable. */
#pragma once

#include <stdio.h>

#include "hp/layout.h"

/* A DTensor of which `local` is this worker's part, sharing its memory. If `shape` is NULL the
 * workers work it out together; otherwise nothing is sent, and replicas are trusted to be equal. */
HP_API hp_tensor hp_dtensor_from_local(hp_ctx *c, hp_tensor local, const hp_layout *layout,
                                       const int64_t *shape, int64_t rank);

/* This worker's part, sharing its memory. The gradient that comes back to it is taken to be the
 * part of one in `gradient_layout`: by default the tensor's own, with partial axes replicated. Give
 * a partial sum where replicas go on to compute different things. */
HP_API hp_tensor hp_dtensor_to_local(hp_ctx *c, hp_tensor t, const hp_layout *gradient_layout);

/* Distributes the values of the mesh's first worker. The others give a plain tensor of the same
 * shape and dtype. */
HP_API hp_tensor hp_dtensor_distribute(hp_ctx *c, hp_tensor whole, const hp_layout *layout);

/* For what a model makes for itself, such as positions or a mask: `t`, which all workers have
 * alike, replicated on the mesh of `like`; or as it is, if `like` is plain. */
HP_API hp_tensor hp_dtensor_replicate_like(hp_ctx *c, hp_tensor t, hp_tensor like);

/* All of a DTensor as a plain tensor, on every worker. */
HP_API hp_tensor hp_dtensor_to_full(hp_ctx *c, hp_tensor t);

/* A DTensor's values in another layout on the same mesh. It shares no memory with `t`, unless that
 * has the layout already. */
HP_API hp_tensor hp_dtensor_redistribute(hp_ctx *c, hp_tensor t, const hp_layout *layout);

/* As hp_full, hp_random_uniform and hp_random_normal, and with the same bits, but each worker makes
 * only its part. */
HP_API hp_tensor hp_dtensor_full(hp_ctx *c, double value, hp_dtype dtype, const int64_t *shape,
                                 int64_t rank, const hp_layout *layout);
HP_API hp_tensor hp_dtensor_random_uniform(hp_ctx *c, hp_dtype dtype, const int64_t *shape,
                                           int64_t rank, const hp_layout *layout);
HP_API hp_tensor hp_dtensor_random_normal(hp_ctx *c, hp_dtype dtype, const int64_t *shape,
                                          int64_t rank, const hp_layout *layout);

/* Where this worker's part begins along a dimension; under a strided shard, in each block. */
HP_API int64_t hp_dtensor_local_start(hp_ctx *c, hp_tensor t, int64_t dimension);

/* The lists have one entry for each input or output. NULL marks a slot that is not a DTensor, and
 * passes through untouched. */
typedef struct hp_local_map_options {
    uint64_t size;
    /* The inputs are redistributed to these. Without the list they stay as they are. */
    const hp_layout *const *input_layouts;
    /* As for hp_dtensor_to_local. Without the list, or where it has NULL, an input's gradient is a
     * partial sum along the axes on which it is replicated and another input is sharded. */
    const hp_layout *const *gradient_layouts;
    const hp_layout *const *output_layouts;
    int64_t output_layout_count;
} hp_local_map_options;

/* Calls `function` on the local parts of up to 32 inputs, and makes DTensors of its outputs. */
HP_API hp_status hp_dtensor_local_map(hp_ctx *c, const hp_callback *function,
                                      const hp_tensor *inputs, int64_t input_count,
                                      hp_tensor *outputs, int64_t output_count,
                                      const hp_local_map_options *options);

/* From now on writes a line for each collective that a DTensor causes, with the module, the op, and
 * the bytes that this worker receives. The stream stays the caller's. NULL stops it. */
HP_API hp_status hp_dtensor_set_debug_log(hp_ctx *c, FILE *log);
