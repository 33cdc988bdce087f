/* Which nodes a backward pass runs, in what order, and how many gradients each waits for. */
#pragma once

#include "autograd/engine/engine.h"

typedef struct target_link {
    int64_t index;
    int output;
    struct target_link *next;
} target_link;

/* A node's part in one pass. */
typedef struct task {
    node *node;
    const struct plan *plan;
    struct task *shadowed; /* the node's task in a pass around this one */
    struct task *next;     /* in order of running; leaves have a list of their own */
    struct task *previous;
    target_link *targets;
    tensor *room;    /* of a leaf, counted: what a rule has been offered for its gradient */
    int64_t awaited; /* edges whose gradient is still to come */
    bool is_needed;  /* a gradient that arrives here serves some purpose */
    bool runs;       /* its rule does too */
    tensor *grads[]; /* for each output */
} task;

/* All zeros is an empty plan. */
typedef struct plan {
    task *first;
    task *last;
    task *leaves;
    target_link *links;
    uint64_t horizon; /* no node recorded before this leads to a target */
    task **frontier;  /* a heap of the nodes that are found and not yet ordered */
    size_t frontier_count;
    size_t frontier_capacity;
} plan;

bool plan_build(hp_ctx *c, plan *self, const backward_request *request);

/* Must follow plan_build, whether that succeeded or not. */
void plan_destroy(hp_ctx *c, plan *self);

/* The task that wants the gradient along an edge of a planned node, or NULL. */
static inline task *plan_receiver(const plan *self, edge along) {
    task *found = along.source ? along.source->task : NULL;
    return found && found->plan == self && found->is_needed ? found : NULL;
}
