/* Gradient buckets, as in PyTorch's DDP: all-reduces a step's gradients behind backward.
 *
 * The gradients, here called entries, are packed into buckets from the last, which backward makes
 * first. Each micro-batch is a term of one fixed summation tree. A worker adds the whole subtrees
 * of its range as they appear, and starts a bucket's all-reduce in the background when the bucket
 * has its last term.
 *
 * Buckets on a GPU are all-reduced in staging buffers: the copy to the host is queued behind the
 * last term, and the communicator's thread waits for it. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "kernels/math/exact_sum.h"
#include "parallel/data/assignment.h"

typedef struct buckets buckets;

typedef struct bucket_entry {
    const char *name;
    spec spec; /* float32 or float64 */
} bucket_entry;

/* What a step's all-reduces have found out about the totals, while those were in the cache. */
typedef struct bucket_summary {
    exact_sum owned_squares; /* of this worker's slices; the group's add up to the whole's */
    uint32_t checksum;       /* of all the totals, as they have reached this worker */
} bucket_summary;

/* Returns a new reference, or NULL after an error. `group` all-reduces the buckets: it has one
 * member of each gradient group, and is NULL if there is only one. The terms and the totals are on
 * the device `where`. */
buckets *buckets_create(hp_ctx *c, const bucket_entry *entries, int64_t count,
                        const assignment *assigned, hp_group *group, const device *where);

/* Has the all-reduces of buckets that have a group keep a summary. */
void buckets_keep_summary(hp_ctx *c, buckets *self);

/* The summary, which is complete after buckets_end_step; NULL if none is kept. */
const bucket_summary *buckets_summary(const buckets *self);

/* How many partial sums of each entry a worker with this assignment holds at once. */
int buckets_count_levels(const assignment *assigned);

/* How many it brings to the all-reduce, which are those that a GPU's staging buffers hold. */
int buckets_count_staged(const assignment *assigned);

void buckets_begin_step(buckets *self);

/* Adds the sum of an entry's next subtree, which is row-major. NULL stands for terms that are
 * absent, and keeps their place in the tree. */
void buckets_add(hp_ctx *c, buckets *self, int64_t entry, span subtree, const tensor *sum);

/* Starts the all-reduces that are left, as a worker without micro-batches must, and waits for
 * all. On a GPU it then has queued the totals' upload. */
bool buckets_end_step(hp_ctx *c, buckets *self);

/* An entry's sum over the whole step, borrowed until the next step. */
tensor *buckets_total(const buckets *self, int64_t entry);

/* A borrowed view of the bucket in which a subtree's sum can be computed, so that buckets_add need
 * not copy it, as with DDP's gradient_as_bucket_view. NULL unless the subtree is the step's
 * first. */
tensor *buckets_view_for(const buckets *self, int64_t entry, span subtree);
