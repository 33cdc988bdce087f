/* ZeRO's negotiation, by which a sharding group agrees on its next collectives.
 *
 * Members may take different branches of a model, or have no micro-batch, so they can follow no
 * fixed order of calls. In a negotiation, which is one small all-reduce, each says which parameters
 * it wants unsharded and which gradients it has. All then start the same all-gathers and
 * reduce-scatters in the background. A negotiation queues behind the transfers of the one before,
 * which bounds their memory. */
#pragma once

#include "parallel/zero/transfers.h"

typedef struct zero_negotiation {
    zero_shards *shards;
    zero_transfers *transfers;
    /* One for each parameter; and a last one, whose urgency says that a member's pass goes on. */
    struct zero_request *requests;
    size_t bytes_submitted; /* of gradients, since the last negotiation */
    int32_t unit_submitted; /* the unit of the latest of those gradients */
} zero_negotiation;

/* `self` starts zeroed. zero_negotiation_destroy follows even after an error. */
void zero_negotiation_init(hp_ctx *c, zero_negotiation *self, zero_transfers *transfers);
void zero_negotiation_destroy(hp_ctx *c, zero_negotiation *self);

/* Negotiates once, and starts the transfers that any member needs. `goes_on` says whether this
 * member is still in its pass. Returns whether any is, and false after an error. */
bool zero_negotiate(hp_ctx *c, zero_negotiation *self, bool goes_on);

/* Drops on all members each unsharded copy of which any member has changed its shard. */
void zero_negotiation_drop_outdated(hp_ctx *c, zero_negotiation *self);

/* Announces that the round has a gradient for parameter number `index`, and which entry of the
 * buckets it is. All members expect the same gradients. */
void zero_negotiation_expect_gradient(zero_negotiation *self, int64_t index, int64_t entry);

/* Submits an expected gradient for its reduce-scatter. `grad` is row-major, or NULL if this member
 * has none. */
void zero_negotiation_submit_gradient(hp_ctx *c, zero_negotiation *self, int64_t index,
                                      tensor *grad);
