/* The plan of one backward pass, as PyTorch's GraphTask: which nodes run, in what order, and how
 * many gradients each waits for. */
#pragma once

#include "autograd/engine/engine.h"

/* Says that an output of a node is the request's target number `index`. */
typedef struct target_link {
    int64_t index;
    int output;
    struct target_link *next;
} target_link;

/* A node's part in one pass. */
typedef struct node_task {
    node *node;
    const struct graph_task *graph;
    struct node_task *shadowed; /* the node's task in a pass around this one */
    struct node_task *next;     /* in order of running; leaves have a list of their own */
    struct node_task *previous;
    target_link *targets;
    tensor *grad_buffer;  /* of a leaf, owned: the memory offered for its gradient */
    int64_t dependencies; /* edges whose gradient is still to come */
    bool is_needed;       /* a gradient that arrives here serves some purpose */
    bool runs;            /* its backward rule has to run */
    tensor *grads[];      /* for each output */
} node_task;

/* The tasks of one pass. All zeros is an empty one. */
typedef struct graph_task {
    node_task *first;
    node_task *last;
    node_task *leaves;
    target_link *links;
    uint64_t min_sequence; /* no node recorded before this leads to a target */
    node_task **frontier;  /* a heap of the nodes that are found and not yet ordered */
    size_t frontier_count;
    size_t frontier_capacity;
} graph_task;

/* Finds the nodes behind the request's roots, orders them, and counts their dependencies. */
bool graph_task_build(hp_ctx *c, graph_task *self, const backward_request *request);

/* Must follow graph_task_build, whether that succeeded or not. */
void graph_task_destroy(hp_ctx *c, graph_task *self);

/* The task that wants the gradient along an edge, or NULL. */
static inline node_task *graph_task_receiver(const graph_task *self, edge along) {
    node_task *found = along.source ? along.source->task : NULL;
    return found && found->graph == self && found->is_needed ? found : NULL;
}
