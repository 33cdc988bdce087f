/* ZeRO. Each parameter is a DTensor whose parts the sharding group owns, and a gathered copy is
 * only a cache of those.
 *
 * Members may take different paths through a model, or have nothing to compute, so there is no
 * fixed order of collectives. Instead they hold meetings: each tells which weights it wants and
 * which gradients it has, and all then start the same gathers and reduce-scatters in the
 * background. A meeting runs behind the transfers of the one before, which bounds their memory. */
#pragma once

#include "parallel/data/buckets.h"

typedef struct shards shards;

static inline bool shards_take_gradients(const parallel_plan *plan) {
    return plan->zero >= 2;
}

static inline bool shards_stay_gathered(const parallel_plan *plan) {
    return plan->zero < 3;
}

/* Shards the plan's parameters. A counted object, or NULL after an error. */
shards *shards_create(hp_ctx *c, parallel_plan *plan);

/* The steps of that, for a mesh that has been refitted since, and so is no larger than at first.
 * A parameter to be cut again is as the model's code sees it, and `layout` is the one it had. */
void shards_follow_mesh(hp_ctx *c, shards *self);
void shards_cut_again(hp_ctx *c, shards *self, int64_t number, const hp_layout *layout);
void shards_find_group(hp_ctx *c, shards *self);

/* This worker's part of something like a gathered parameter that has this layout and shape. A new
 * reference, which shares memory where it can. */
tensor *shards_cut(hp_ctx *c, const hp_layout *layout, const shape *of, const tensor *gathered);

/* The bytes of a parameter that a worker holds between steps. */
size_t shards_resting_bytes(const shards *self, int64_t number);

/* The bytes of the copies that it holds only for now. */
size_t shards_count_gathered(const shards *self);

void shards_begin_pass(hp_ctx *c, shards *self, int stage, bool is_backward);

/* Serves the other members until they too are at their end. */
void shards_end_pass(hp_ctx *c, shards *self);

/* All of a parameter, borrowed until the next is asked for; NULL after an error. It also asks for
 * those that came next in the last such pass. */
storage *shards_gather(hp_ctx *c, shards *self, int64_t number);

/* Before a backward pass: where the sums of this round go. `sums` is NULL in a rehearsal. */
void shards_begin_round(shards *self, const assignment *assigned, int64_t round, buckets *sums);

/* Every member expects the same gradients in a round, and hands each in: row-major, or NULL. */
void shards_expect(shards *self, int64_t number, int64_t entry);
void shards_hand_in(hp_ctx *c, shards *self, int64_t number, tensor *grad);

/* As pass_finish_all. */
void shards_rest(hp_ctx *c, shards *self);
