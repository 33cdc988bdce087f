/* ZeRO's collectives: the all-gather that unshards a parameter, and the reduce-scatter of its
 * gradient. Every member of the sharding group must start the same ones in the same order. */
#pragma once

#include "parallel/data/buckets.h"
#include "parallel/zero/shards.h"

typedef struct zero_transfers {
    zero_shards *shards;
    /* The transfers that have been started and not yet retired, oldest first. */
    struct zero_transfer *first;
    struct zero_transfer *last;

    /* Set by zero_transfers_begin_round: */
    span round;            /* the micro-batches whose gradients are being reduced */
    int64_t micro_batches; /* of the whole step */
    buckets *buckets;      /* where the reduced shards go; NULL in a dry run */
} zero_transfers;

/* Before a round's backward pass: says where its reduced gradients go. */
void zero_transfers_begin_round(zero_transfers *self, const assignment *assigned, int64_t round,
                                buckets *destination);

/* Starts the all-gather of a parameter. A member that does not keep the copy takes part only for
 * the sake of the others. */
void zero_transfers_all_gather(hp_ctx *c, zero_transfers *self, sharded_parameter *weight,
                               bool keeps_copy);

/* Waits for an all-gather, after which its copy may be used. */
void zero_transfers_await(hp_ctx *c, const zero_transfers *self, struct zero_transfer *all_gather);

/* Starts the reduce-scatter of a parameter's gradient. If no member has one, nothing is sent. */
void zero_transfers_reduce_scatter(hp_ctx *c, zero_transfers *self, const sharded_parameter *weight,
                                   bool has_any_gradient);

/* Once the group's calls have ended: adds the reduced shards to the buckets, and frees every
 * transfer. */
void zero_transfers_retire(hp_ctx *c, zero_transfers *self);
