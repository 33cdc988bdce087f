/* Data parallelism: sums the terms of all teams in the fixed tree.
 *
 * The things summed, here called entries, are packed into buckets. A worker adds the whole subtrees
 * in its team's share as they appear, and a bucket is sent off in the background when its last term
 * is in. Buckets fill from the last entry, as backward does. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "parallel/data/assignment.h"

typedef struct buckets buckets;

typedef struct bucket_entry {
    const char *name;
    spec spec; /* float32 or float64 */
} bucket_entry;

/* A counted object. `teams` has one member of each, and is NULL if there is only one. */
buckets *buckets_create(hp_ctx *c, const bucket_entry *entries, int64_t count,
                        const assignment *assigned, hp_group *teams);

/* How many copies of the entries such a worker holds. */
int buckets_count_levels(const assignment *assigned);

void buckets_begin_step(buckets *self);

/* Takes the sum of an entry's next subtree, which is row-major. NULL stands for terms that are
 * absent, and keeps their place in the tree. */
void buckets_add(hp_ctx *c, buckets *self, int64_t entry, span subtree, const tensor *sum);

/* Sends what is left, as a worker without micro-batches must, and waits for the totals. */
bool buckets_end_step(hp_ctx *c, buckets *self);

/* Borrowed until the next step. */
tensor *buckets_total(const buckets *self, int64_t entry);

/* Where a subtree's sum can be computed, so that buckets_add need not copy it. Borrowed; NULL
 * unless it is the step's first. */
tensor *buckets_place_for(const buckets *self, int64_t entry, span subtree);
