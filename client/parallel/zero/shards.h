/* ZeRO's sharded parameters. Each is a DTensor of which every member of the sharding group owns one
 * shard. Its unsharded copy, which the model computes with, is only a cache of those shards. */
#pragma once

#include "comm/job/group.h"
#include "parallel/plan/plan.h"

/* How soon a worker needs a unit unsharded. */
enum { NOT_WANTED, WANTED_SOON, WANTED_NOW };

/* Parameters that are unsharded together, as an FSDP unit's are: those of a block, or outside the
 * blocks those of one module. */
typedef struct zero_unit {
    size_t bytes; /* of all its parameters, unsharded */
    bool is_block;
    uint8_t urgency; /* NOT_WANTED, WANTED_SOON or WANTED_NOW */
} zero_unit;

typedef struct sharded_parameter {
    plan_parameter *param;
    int32_t unit;
    /* The unsharded parameter is this many equal pieces, each with a part of every member in turn.
     * There are several only where tensor parallelism has a strided shard of the same dimension. */
    int64_t pieces;
    /* Where each member's part begins in a piece, and where the last ends, in elements of
     * sharded_parameter_dtype. */
    int64_t *starts;
    /* Every member has all of it: a scalar, or a compact matrix that would stay unsharded anyway.
     */
    bool is_replicated;
    bool lies_in_copy; /* the shard is a view of the unsharded copy, which is gathered in place */

    storage *copy; /* the unsharded copy; holds a reference, or is NULL */
    /* The serial and the version of the shard's storage when the copy's all-gather began. */
    uint64_t serial;
    uint32_t version;
    struct zero_transfer *all_gather; /* that fills the copy, while it may be running */

    /* The parameter's gradient in the current round of micro-batches: */
    int64_t bucket_entry;
    bool is_expected;  /* the group has yet to reduce-scatter it */
    bool is_submitted; /* this member's backward has produced it, or is known not to */
    tensor *grad;      /* holds a reference, or is NULL */
} sharded_parameter;

typedef struct zero_shards {
    const parallel_plan *plan;
    hp_group *group; /* the sharding group; NULL on an imagined mesh */
    int32_t members;
    int32_t own;              /* this worker's number in the group */
    sharded_parameter *items; /* in the order of the plan's parameters */
    int64_t count;
    zero_unit *units;
    int32_t unit_count;
} zero_shards;

/* Shards the plan's parameters in place over the last axis of `mesh`, which has the plan's tensor
 * and sharding axes. `self` starts zeroed. zero_shards_destroy follows even after an error. */
void zero_shards_init(hp_ctx *c, zero_shards *self, const parallel_plan *plan, hp_mesh *mesh);
void zero_shards_destroy(hp_ctx *c, zero_shards *self);

/* Takes the group's size and this worker's number from the mesh, and drops all unsharded copies.
 * A mesh that has been reconfigured is never larger than it was at first. */
void zero_shards_follow_mesh(hp_ctx *c, zero_shards *self);

/* Asks hpd for the sharding group. */
void zero_shards_find_group(hp_ctx *c, zero_shards *self);

/* Turns the unsharded parameter number `index` into this worker's shard of it under `layout`. */
void zero_shards_shard_parameter(hp_ctx *c, zero_shards *self, int64_t index,
                                 const hp_layout *layout);

/* This worker's shard of a tensor that is like an unsharded parameter, such as its gradient.
 * `layout` and `of` are the sharded parameter's. Returns a new reference, which shares memory where
 * it can. */
tensor *zero_local_shard(hp_ctx *c, const hp_layout *layout, const shape *of,
                         const tensor *unsharded);

/* Whether this worker wants a parameter unsharded, and has no current copy of it. */
bool zero_shards_is_missing(const zero_shards *self, const sharded_parameter *weight);

/* The bytes of parameter number `index` that this worker holds between steps. */
size_t zero_shards_resident_bytes(const zero_shards *self, int64_t index);

/* The bytes of the unsharded copies that ZeRO 3 holds at this moment. */
size_t zero_shards_transient_bytes(const zero_shards *self);

/* Whether there is an unsharded copy, and this worker's shard has not changed since it was made. */
bool sharded_parameter_has_current_copy(const sharded_parameter *self);

/* The dtype in which the parameter is sent. A compact one goes as its bytes. */
hp_dtype sharded_parameter_dtype(const sharded_parameter *self);

size_t sharded_parameter_unsharded_bytes(const sharded_parameter *self);

/* Lets go of the unsharded copy: FSDP's reshard. */
void sharded_parameter_drop_copy(hp_ctx *c, sharded_parameter *self);
