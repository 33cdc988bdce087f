/* Data parallelism: sums each micro-batch's terms over the whole job, in the fixed tree.
 *
 * The things summed, here called entries, are packed into buckets. A worker adds the whole subtrees
 * in its range of micro-batches as they appear, and a bucket is sent off in the background when its
 * last term is in. Buckets fill from the last entry, as backward does. */
#pragma once

#include "autograd/op.h"
#include "common/tree.h"

typedef struct buckets buckets;

typedef struct bucket_entry {
    const char *name;
    spec spec; /* float32 or float64 */
} bucket_entry;

/* A counted object. `share` is this worker's part of the `terms` micro-batches. */
buckets *buckets_create(hp_ctx *c, const bucket_entry *entries, int64_t count, int64_t terms,
                        span share);

/* How many copies of the entries such a worker holds. */
int buckets_count_levels(int64_t terms, span share);

void buckets_begin_step(buckets *self);

/* Around each micro-batch of the share, in order. An entry that gets no term between them is absent
 * from that micro-batch, and keeps its place in the tree. */
void buckets_begin_term(buckets *self);
void buckets_add(hp_ctx *c, buckets *self, int64_t entry, tensor *term);
void buckets_end_term(hp_ctx *c, buckets *self);

/* Sends what is left, as a worker without micro-batches must. Then drain the job's collectives. */
void buckets_end_step(hp_ctx *c, buckets *self);

/* The total, borrowed until the next step; NULL if the entry was absent everywhere. */
tensor *buckets_total(const buckets *self, int64_t entry);
