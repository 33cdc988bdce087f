/* Who computes which of a step's micro-batches. */
#pragma once

#include "common/tree.h"
#include "parallel/parallel.h"

/* Each team of workers has a contiguous share, and works through it in rounds of one micro-batch
 * for each member. A team is one worker, unless gradients are sharded: then it is the sharding
 * group. */
typedef struct deal {
    int64_t terms;  /* the micro-batches of the step */
    axis_set teams; /* the axes along which they lie */
    span share;
    int32_t team_size;
    int32_t turn;   /* this worker's place in its team */
    int64_t rounds; /* the last may be idle, where workers have to keep in step */
} deal;

deal deal_of(const parallel *plan, int64_t terms);

/* The team's micro-batches in a round; perhaps none. */
span deal_round(const deal *self, int64_t round);

/* This worker's, or -1. */
int64_t deal_own(const deal *self, int64_t round);

int64_t deal_count_own(const deal *self);
