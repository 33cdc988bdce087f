/* Data parallelism's division of the batch: which worker computes which of a step's micro-batches.
 *
 * The workers form gradient groups. Such a group is one worker; or, where ZeRO shards the
 * gradients, a sharding group. Each group has a contiguous range of the micro-batches, and goes
 * through it in rounds of one micro-batch for each member. */
#pragma once

#include "common/reduce/tree.h"
#include "parallel/plan/plan.h"

typedef struct assignment {
    int64_t micro_batches;    /* of the whole step */
    axis_set all_reduce_axes; /* the axes along which the groups lie, and all-reduce their sums */
    span range;               /* the micro-batches of this worker's group */
    int32_t group_size;
    int32_t group_rank; /* this worker's number in its group */
    int64_t rounds;     /* the last may be idle, where workers have to keep in step */
} assignment;

assignment assignment_of(const parallel_plan *plan, int64_t micro_batches);

/* The group's micro-batches in a round, which may be none. */
span assignment_round(const assignment *self, int64_t round);

/* This worker's micro-batch in a round, or -1 if it is idle. */
int64_t assignment_own_micro_batch(const assignment *self, int64_t round);

/* How many micro-batches this worker computes in a step. */
int64_t assignment_own_count(const assignment *self);
