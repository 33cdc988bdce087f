/* The autograd graph, or tape: a node (PyTorch's grad_fn) for each op that a gradient will pass
 * through, and one for each leaf. References run only from later nodes to earlier ones, and a node
 * saves tensors without their history, so the graph has no cycles. */
#pragma once

#include "autograd/graph/saved_tensor.h"
#include "autograd/op/op.h"
#include "runtime/closure.h"

typedef struct node node;

/* Where an input came from. `source` is NULL if it needs no gradient. */
typedef struct edge {
    node *source;
    int output;
} edge;

/* A saved tensor of a node, and which of the op's operands it is. */
typedef struct saved_operand {
    saved_tensor saved;
    int operand; /* the input or output that it is, or -1 */
    bool is_output;
    bool is_listed; /* see node_extras */
} saved_operand;

/* What is attached to one output of a node. */
typedef struct node_output {
    tensor *grad_owner; /* weak: the tensor whose `grad` gets this output's gradient */
    closure *hooks;
} node_output;

struct node {
    object base;
    const op *op;      /* NULL for a leaf */
    uint64_t sequence; /* the order of recording */
    const char *name;
    void *held; /* see node_extras */
    module_path *path;
    int input_count;
    int output_count;
    int saved_count;
    const device *device;   /* of its outputs, where its backward rule runs */
    bool has_freed_saved;   /* a backward without retain_graph has run this node */
    struct node_task *task; /* the engine's, while a backward involves it */

    /* These arrays lie in the node's own allocation. */
    edge *edges;
    spec *input_specs;
    spec *output_specs;
    node_output *outputs;
    saved_operand *saved;
    void *attributes;
};

/* What a node needs if its op is defined at run time, as a custom op or a module's backward hook
 * is. */
typedef struct node_extras {
    const char *name;      /* must last as long as `held` */
    void *held;            /* an object that the node retains for the backward rule */
    tensor *const *listed; /* tensors to save, which need not be operands */
    int listed_count;
} node_extras;

/* Gives the call's outputs their history, if any input needs a gradient. `extras` may be NULL. */
bool node_record(hp_ctx *c, const op_call *call, const node_extras *extras);

static inline bool node_is_leaf(const tensor *t) {
    return !t->node || !t->node->op;
}

/* Makes `t`, which has no history yet, the output of a node. */
void node_give_history(tensor *t, edge origin);

/* Makes backward accumulate an output's gradient in the `grad` of `grad_owner`. */
void node_retain_grad(node_output *output, tensor *grad_owner);

/* The edge to a tensor that requires a gradient; the node is borrowed. A leaf's node is made on
 * first use, and is NULL if that fails. */
edge node_edge_to(hp_ctx *c, tensor *t);

/* Gives a backward rule handles to the saved tensors. Under create_graph they have their history
 * again. */
bool node_unpack(hp_ctx *c, node *self, op_gradients *g);

/* After a backward that does not retain the graph: releases the saved tensors for good. */
void node_free_saved(hp_ctx *c, node *self);

/* After a backward that retains the graph: frees the data that can be recomputed, or read from the
 * swap file again. */
void node_evict_saved(hp_ctx *c, node *self);
