/* The inside of `shards`, for its own files. */
#pragma once

#include "comm/job/group.h"
#include "common/layout/layout.h"
#include "parallel/zero/zero.h"

/* What is gathered at once: a block's parameters, or else a module's own. */
typedef struct unit {
    size_t bytes;
    bool is_block;
    uint8_t urgency;
} unit;

enum { NO_UNIT = -1 };
enum { NOT_WANTED, WANTED_SOON, WANTED_NOW };

/* The units in the order in which a kind of pass last asked for them. */
typedef struct trace {
    int32_t *units;
    size_t count;
    size_t capacity;
} trace;

/* A gathered parameter consists of `pieces`, each with a part of every member in turn. There are
 * several only where tensor parallelism has cut the same dimension in blocks. */
typedef struct shard {
    plan_parameter *held;
    int32_t unit;
    int64_t pieces;
    int64_t *starts;   /* of each member's part in a piece, and the end of the last */
    bool is_scalar;    /* which every member has */
    bool lies_in_copy; /* the parameter is a view of its own gathered copy */

    storage *copy;             /* counted, or NULL */
    uint64_t serial;           /* of the parameter's storage when the copy was asked for */
    uint32_t version;          /* likewise */
    const collective *arrival; /* the last call that fills it, while that may be running */

    int64_t entry; /* in the buckets */
    bool is_expected;
    bool is_handed_in;
    tensor *grad; /* counted */
} shard;

/* What a member says of a parameter in a meeting. The highest of each holds. */
typedef struct report {
    uint8_t urgency;
    uint8_t awaits_gradient;
    uint8_t has_gradient;
} report;

struct shards {
    object base;
    const parallel_plan *plan;
    hp_group *group; /* NULL on an imagined mesh */
    int32_t members;
    int32_t own;
    shard *items;
    int64_t count;
    unit *units;
    int32_t unit_count;
    report *reports; /* and one more, whose urgency tells that a member's pass goes on */
    struct transfer *first;
    struct transfer *last;

    bool is_awake; /* from the first of some passes until the rest after them */
    trace traces[2 * LAYOUT_MAX_STAGES + 1];
    trace *trace; /* of this pass */
    size_t position;
    int32_t current;    /* unit */
    int32_t last_block; /* likewise */

    span round;
    int64_t terms;
    buckets *sums;
    size_t bytes_handed_in; /* since the last meeting */
    int32_t unit_handed_in;
};

static inline bool shard_is_fresh(const shard *self) {
    const storage *owned = self->held->value->storage;
    return self->copy && self->serial == owned->serial && self->version == owned->version;
}

static inline bool shard_is_lacking(const shards *owner, const shard *weight) {
    return owner->units[weight->unit].urgency != NOT_WANTED &&
           !weight->held->value->is_on_other_stage && !weight->is_scalar && !shard_is_fresh(weight);
}

static inline size_t shard_whole_bytes(const shard *self) {
    shape whole = plan_parameter_working_shape(self->held);
    return (size_t)shape_count(&whole) * dtype_size(self->held->value->dtype);
}

void shard_drop_copy(hp_ctx *c, shard *self);

/* Drops each copy of which any member has changed its part. */
void shards_drop_outdated(hp_ctx *c, shards *self);

/* Returns whether any member's pass goes on. */
bool shards_meet(hp_ctx *c, shards *self, bool goes_on);

/* Both start transfers, as every member must. A copy that is not kept serves only the others. */
void transfer_gather(hp_ctx *c, shards *owner, shard *weight, bool keeps_copy);
void transfer_scatter(hp_ctx *c, shards *owner, const shard *weight, bool has_any_gradient);

/* Once the group's calls have ended: passes the sums on, and frees all transfers. */
void transfer_retire_all(hp_ctx *c, shards *owner);
