/* ZeRO, which PyTorch calls FSDP: data parallelism in which a group of workers shards the
 * optimizer's state (level 1), the gradients too (level 2), and the weights too (level 3).
 *
 * This module unshards a parameter when the model asks for it, and prefetches the next ones. Below
 * it, negotiation.h agrees on the collectives, transfers.h runs them, and shards.h holds the
 * parameters. */
#pragma once

#include "parallel/zero/negotiation.h"

/* The units in the order in which a pass asked for them. It predicts the next pass of that kind. */
typedef struct unshard_order {
    int32_t *units;
    size_t count;
    size_t capacity;
} unshard_order;

typedef struct zero_state {
    object base;
    zero_shards shards;
    zero_transfers transfers;
    zero_negotiation negotiation;

    /* For a pass of all stages, and then for each stage's forward and backward. */
    unshard_order orders[1 + 2 * LAYOUT_MAX_STAGES];
    bool has_open_passes; /* from the first zero_begin_pass until zero_finish_passes */
    unshard_order *order; /* of the current pass */
    size_t position;      /* how many units of `order` the pass has asked for */
    int32_t current_unit;
    int32_t last_block; /* the latest unit that was a block */
} zero_state;

/* Shards the plan's parameters. Returns a new reference, or NULL after an error. */
zero_state *zero_create(hp_ctx *c, const parallel_plan *plan);

void zero_begin_pass(hp_ctx *c, zero_state *self, int stage, bool is_backward);

/* Unshards parameter number `index`, and starts the all-gathers of those that followed it in the
 * last such pass. The storage is borrowed until the next call. NULL after an error. */
storage *zero_unshard(hp_ctx *c, zero_state *self, int64_t index);

/* Takes part in the other members' negotiations until they too have ended their pass. */
void zero_end_pass(hp_ctx *c, zero_state *self);

/* After the last pass of a series: waits for the transfers, and under ZeRO 3 frees the unsharded
 * copies. After an error it fails the job, if the transfers cannot end otherwise. */
void zero_finish_passes(hp_ctx *c, zero_state *self);
