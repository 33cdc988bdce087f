/* The steps that a recomputed block's forward is traced as, and its recomputation is checked
 * against. */
#pragma once

#include "autograd/graph/saved_tensor.h"
#include "autograd/op/op.h"

typedef struct region region;

enum { STEP_NAME_SIZE = 40 };

/* A tensor that the recomputation is given rather than computes. */
typedef struct kept_tensor {
    saved_tensor saved; /* empty if the tensor was absent */
    bool requires_grad;
    struct attribute *attributes; /* a reference to the tensor's attributes */
} kept_tensor;

/* An op, a random draw, a write in place or an opaque call. */
typedef struct trace_entry {
    char name[STEP_NAME_SIZE];
    uint64_t name_hash;    /* of the name and the module path */
    uint64_t shapes_hash;  /* of an op's shapes and dtypes */
    uint64_t sources_hash; /* of which tensors it reads; for a draw, the random key */
    uint64_t origin;       /* the storage's `origin` of an op's first output */
    spec result;           /* an op's first output, for messages */
    kept_tensor *results;  /* of an opaque call, or of an op that the policy saves */
    int result_count;
    bool is_skipped; /* the recomputation takes `results` instead */
} trace_entry;

/* A step that has a name and no operands. */
trace_entry trace_named(hp_ctx *c, const char *name);

/* A step that reads these operands, of which any may be NULL. */
trace_entry trace_use(hp_ctx *c, const region *within, const char *name, tensor *const *inputs,
                      int input_count);

/* The step of an op whose outputs are inferred. */
trace_entry trace_op(hp_ctx *c, const region *within, const op_call *call);

/* A hash of which tensor `t` is, and of its version. */
uint64_t trace_fingerprint(hp_ctx *c, const region *within, const tensor *t);

/* The step of an opaque call. It runs only once, and so is told apart from that of another module
 * with the same path. */
trace_entry trace_call(hp_ctx *c, const char *name);
