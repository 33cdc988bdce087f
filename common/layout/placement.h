/* Placements (Replicate, Shard and Partial, as in PyTorch's DTensor): how a tensor lies along one
 * axis of a mesh, and which of its elements each worker then holds. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"
#include "proto/hpd.pb-c.h"

enum { MESH_MAX_AXES = 8, LAYOUT_MAX_DIMENSIONS = 8 };

/* The protocol's Placement. Fields that a kind does not use are 0, and a shard has at least one
 * block. */
typedef struct placement {
    int8_t kind;
    int8_t op;
    int16_t dimension;
    int32_t blocks;
} placement;

static inline placement placement_shard(int dimension, int64_t blocks) {
    return (placement){.kind = HPD__PLACEMENT__KIND__SHARD,
                       .dimension = (int16_t)dimension,
                       .blocks = (int32_t)blocks};
}

static inline placement placement_partial(int op) {
    return (placement){.kind = HPD__PLACEMENT__KIND__PARTIAL, .op = (int8_t)op};
}

static inline bool placement_is_shard(placement p) {
    return p.kind == HPD__PLACEMENT__KIND__SHARD;
}

static inline bool placement_is_partial(placement p) {
    return p.kind == HPD__PLACEMENT__KIND__PARTIAL;
}

static inline bool placement_shards(placement p, int dimension) {
    return placement_is_shard(p) && p.dimension == dimension;
}

static inline bool placement_equal(placement a, placement b) {
    return a.kind == b.kind && a.op == b.op && a.dimension == b.dimension && a.blocks == b.blocks;
}

/* Makes a placement of unchecked numbers. One that is out of its field's range gives a placement
 * that placements_check refuses. */
placement placement_from_numbers(int64_t kind, int64_t dimension, int64_t op, int64_t blocks);
placement placement_from_wire(const Hpd__Placement *p);
Hpd__Placement placement_to_wire(placement p);

/* The placement as in "Shard(0)", "Shard(1, blocks=3)" and "Partial(sum)". */
phrase placement_describe(placement p);

/* Whether the placements of all a mesh's axes are valid, and can go together. `why` may be NULL. */
bool placements_check(const placement *all, int axes, failure *why);

/* Whether a tensor of this shape can have the placements. */
bool placements_fit(const placement *all, int axes, const int64_t *sizes, int rank, failure *why);

/* The placements by the axes' names, as in `("dp", None, "tp")`. */
phrase placements_describe(const placement *all, const char *const *names, int axes, int rank);

/* The indices that a worker holds of one dimension: from each of its equal blocks, `count` from
 * `start` on. Only a strided shard has several blocks. */
typedef struct stripe {
    int64_t blocks;
    int64_t block_length;
    int64_t start;
    int64_t count;
} stripe;

/* The stripe of the worker at `coordinates`. Each axis that shards the dimension divides what the
 * axes before it have left, into chunks of ceil(length / axis size). */
stripe stripe_at(const placement *all, const int32_t *axis_sizes, const int32_t *coordinates,
                 int axes, int dimension, int64_t size);

/* Whether the stripe has any index from `start` up to `stop`. */
bool stripe_meets(stripe held, int64_t start, int64_t stop);
