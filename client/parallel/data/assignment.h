/* Who computes which of a step's micro-batches. */
#pragma once

#include "common/reduce/tree.h"
#include "parallel/parallel.h"

/* Each team of workers has a contiguous share, and works through it in rounds of one micro-batch
 * for each member. A team is one worker, unless gradients are sharded: then it is the sharding
 * group. */
typedef struct assignment {
    int64_t micro_batches; /* the micro-batches of the step */
    axis_set teams;        /* the axes along which they lie */
    span share;
    int32_t team_size;
    int32_t turn;   /* this worker's place in its team */
    int64_t rounds; /* the last may be idle, where workers have to keep in step */
} assignment;

assignment assignment_of(const parallel_plan *plan, int64_t micro_batches);

/* The team's micro-batches in a round; perhaps none. */
span deal_round(const assignment *self, int64_t round);

/* This worker's, or -1. */
int64_t deal_own(const assignment *self, int64_t round);

int64_t deal_count_own(const assignment *self);
