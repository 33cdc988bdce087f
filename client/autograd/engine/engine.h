/* The autograd engine, which runs a backward pass. Nodes run in the reverse of the order in which
 * they were recorded, so the gradients of a tensor's several uses are always added in the same
 * order. */
#pragma once

#include "autograd/graph/node.h"

/* Receives a target's complete gradient, once, as soon as there is one. It borrows `grad`. */
typedef void gradient_receiver(hp_ctx *c, void *user, int64_t target, tensor *grad);

/* Gives a new reference to a row-major tensor, such as a part of a gradient bucket, in which a
 * target's gradient may be computed; or NULL. */
typedef tensor *grad_buffer_finder(hp_ctx *c, void *user, int64_t target);

/* Hands over a reference to the sum of a leaf target's gradients from an earlier pass, to which
 * this pass then adds its own, one by one; or NULL. It is asked until the target has a gradient. */
typedef tensor *partial_sum_finder(hp_ctx *c, void *user, int64_t target);

typedef struct backward_request {
    tensor *const *roots;        /* each requires a gradient */
    tensor *const *grad_outputs; /* the roots' gradients: PyTorch's grad_outputs */
    int64_t root_count;
    /* Without targets, gradients accumulate in every leaf that is reached. With them, only what
     * they need is computed, and goes to the receiver; one that is not reached gets nothing. */
    tensor *const *targets;
    int64_t target_count;
    gradient_receiver *receive;
    void *user;
    bool retain_graph;
    bool create_graph;
    bool reports_absent; /* a target that gets nothing is given NULL, as soon as that is known */
    bool fills_retained; /* with targets too, results that retain their gradient get it */
    grad_buffer_finder *find_grad_buffer; /* may be NULL */
    partial_sum_finder *find_partial_sum; /* may be NULL */
} backward_request;

/* Runs one backward pass. Returns ctx_ok. */
bool engine_run(hp_ctx *c, const backward_request *request);

/* *sum += term, or *sum = term if it is NULL. It writes in place only what nothing else sees. */
void engine_accumulate(hp_ctx *c, tensor **sum, tensor *term);

/* Adds to a tensor's `grad`, which it leaves row-major and in storage of its own. */
void engine_add_to_grad(hp_ctx *c, tensor *grad_owner, tensor *grad);

/* The hook_check of backward hooks: a new gradient must have the old one's shape, dtype and
 * layout. */
bool engine_check_replacement(hp_ctx *c, hp_tensor original, hp_tensor replacement, int64_t slot);
