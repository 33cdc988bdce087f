/* The tape: a node for each op that a gradient will pass through, and one for each leaf.
 * References run only from later nodes to earlier ones, and a node saves tensors without their
 * history, so the graph has no cycles. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "autograd/graph/saved_tensor.h"
#include "runtime/closure.h"

typedef struct node node;

/* Where an input came from. `source` is NULL if it needs no gradient. */
typedef struct edge {
    node *source;
    int output;
} edge;

typedef struct saved_operand {
    saved_tensor saved;
    int operand; /* the input or output that it is, or -1 */
    bool is_output;
    bool is_listed; /* see node_extras */
} saved_operand;

/* What is attached to one output. */
typedef struct node_output {
    tensor *holder; /* the tensor that collects its gradient, while that exists */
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
    bool is_meta;
    bool is_spent;     /* a backward has freed what it saved */
    struct task *task; /* the engine's, while a backward involves it */

    /* All in the node's own block: */
    edge *edges;
    spec *input_specs;
    spec *output_specs;
    node_output *outputs;
    saved_operand *saved;
    void *attributes;
};

/* For an op that is defined at run time. */
typedef struct node_extras {
    const char *name;      /* must last as long as `held` */
    void *held;            /* a counted object for the rule */
    tensor *const *listed; /* to save for it, whatever they are */
    int listed_count;
} node_extras;

/* Gives the call's outputs their history, if any input needs a gradient. `extras` may be NULL. */
bool node_record(hp_ctx *c, const op_call *call, const node_extras *extras);

static inline bool node_is_leaf(const tensor *t) {
    return !t->node || !t->node->op;
}

/* For a tensor that has none yet. */
void node_give_history(tensor *t, edge origin);

/* Makes `holder` the tensor that collects an outlet's gradient. */
void node_hold(node_output *place, tensor *holder);

/* The edge to a tensor that requires a gradient; the node is borrowed. A leaf's node is made on
 * first use, and is NULL if that fails. */
edge node_edge_to(hp_ctx *c, tensor *t);

/* Gives a rule handles to what was saved. They have their history again if ops are recorded. */
bool node_unpack(hp_ctx *c, node *self, op_gradients *g);

void node_free_saved(hp_ctx *c, node *self);

/* After a backward that retains the graph: frees what can be recomputed or swapped in again. */
void node_rest(hp_ctx *c, node *self);
