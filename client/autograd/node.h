/* The tape: a node for each op that a gradient will pass through, and one for each leaf.
 * References run only from later nodes to earlier ones, and a node saves tensors without their
 * history, so the graph has no cycles. */
#pragma once

#include "autograd/op.h"

typedef struct node node;

/* Where an input came from. `source` is NULL if it needs no gradient. */
typedef struct edge {
    node *source;
    int output;
} edge;

typedef struct saved_tensor {
    tensor *value;
    uint64_t version;
    int operand; /* its bit in an operand_set */
} saved_tensor;

/* What is attached to one output. */
typedef struct outlet {
    tensor *holder; /* the tensor that collects its gradient, while that exists */
} outlet;

struct node {
    object base;
    const op *op;      /* NULL for a leaf */
    uint64_t sequence; /* the order of recording */
    site *site;
    int input_count;
    int output_count;
    int saved_count;
    bool is_spent;     /* a backward has freed what it saved */
    struct task *task; /* the engine's, while a backward involves it */

    /* All in the node's own block: */
    edge *edges;
    spec *input_specs;
    spec *output_specs;
    outlet *outlets;
    saved_tensor *saved;
    void *attributes;
};

/* Gives the call's outputs their history, if any input needs a gradient. */
bool node_record(hp_ctx *c, const op_call *call);

/* The edge to a tensor that requires a gradient; the node is borrowed. A leaf's node is made on
 * first use, and is NULL if that fails. */
edge node_edge_to(hp_ctx *c, tensor *t);

/* Gives a rule handles to what was saved. They have their history again if ops are recorded. */
bool node_unpack(hp_ctx *c, node *self, op_gradients *g);

void node_free_saved(hp_ctx *c, node *self);
