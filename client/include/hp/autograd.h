/* Gradients, the graph that they flow through, and ways to extend it. docs/autograd.md sets these
 * beside PyTorch's. */
#pragma once

#include "hp/base.h"

/* ---- A tensor's gradient ---- */

/* Whether gradients flow to `t`, or through it. */
HP_API bool hp_tensor_requires_grad(hp_ctx *c, hp_tensor t);

/* Sets whether `t`, which must be a floating or complex leaf, requires a gradient. */
HP_API hp_status hp_tensor_set_requires_grad(hp_ctx *c, hp_tensor t, bool required);

/* Whether `t` is not the recorded result of an op. */
HP_API bool hp_tensor_is_leaf(hp_ctx *c, hp_tensor t);

/* The gradient that backward has accumulated, or NULL if there is none. Asking a non-leaf that does
 * not retain its gradient is also a warning. */
HP_API hp_tensor hp_tensor_grad(hp_ctx *c, hp_tensor t);

/* Sets the gradient of `t`. `grad` has its shape and dtype, and is shared, not copied. NULL clears
 * it. A DTensor's may be a DTensor in any layout, or a plain tensor that is this worker's part. */
HP_API hp_status hp_tensor_set_grad(hp_ctx *c, hp_tensor t, hp_tensor grad);

/* Makes backward accumulate in a non-leaf too. It does nothing to a leaf. */
HP_API hp_status hp_tensor_retain_grad(hp_ctx *c, hp_tensor t);
HP_API bool hp_tensor_retains_grad(hp_ctx *c, hp_tensor t);

/* A leaf that shares the memory of `t`, and has no gradient. */
HP_API hp_tensor hp_detach(hp_ctx *c, hp_tensor t);

/* ---- Modes. Each returns what it was; a callback cannot change one for its caller. ---- */

/* Sets whether ops are recorded for backward. False is PyTorch's no_grad. */
HP_API bool hp_ctx_set_grad_enabled(hp_ctx *c, bool enabled);

/* Sets whether the first NaN in an op's result, forward or backward, is an error that names the
 * op. */
HP_API bool hp_ctx_set_detect_anomaly(hp_ctx *c, bool enabled);

/* ---- Backward ---- */

typedef enum hp_choice { HP_CHOICE_DEFAULT = 0, HP_CHOICE_YES = 1, HP_CHOICE_NO = 2 } hp_choice;

typedef struct hp_backward_options {
    uint64_t size;
    /* The gradient of each output, of its shape. The list or an entry may be NULL for an output
     * that has one real element, whose gradient is then 1. */
    const hp_tensor *gradients;
    int64_t retain_graph; /* an hp_choice: keep the saved tensors; by default as create_graph */
    int64_t create_graph; /* not 0: record this pass, so that it can be differentiated */
    /* Computes only what these need, and gives gradients to no other leaves. They need not be
     * leaves, or be reached. A list that is not NULL must not be empty. */
    const hp_tensor *inputs;
    int64_t input_count;
} hp_backward_options;

/* Runs a backward pass, which adds to the gradient of every leaf that requires one. */
HP_API hp_status hp_backward_many(hp_ctx *c, const hp_tensor *outputs, int64_t count,
                                  const hp_backward_options *options);

/* As hp_backward_many, for one loss and the default options. */
HP_API hp_status hp_backward(hp_ctx *c, hp_tensor loss);

/* Gives the gradients of `options->inputs` in `results`, with NULL for one that is not reached,
 * and changes no tensor's own. */
HP_API hp_status hp_gradients(hp_ctx *c, const hp_tensor *outputs, int64_t count,
                              const hp_backward_options *options, hp_tensor *results);

/* ---- The graph ---- */

/* A handle to a recorded op or a leaf. It belongs to the innermost scope. */
typedef struct hp_node_handle *hp_node;

/* The op that made `t`, and which of its outputs `t` is. A leaf gives NULL and 0. */
HP_API hp_node hp_tensor_grad_fn(hp_ctx *c, hp_tensor t);
HP_API int64_t hp_tensor_output_nr(hp_ctx *c, hp_tensor t);

/* The name of the node's op, as in "matmul", or "leaf". The text lasts as long as the handle. */
HP_API const char *hp_node_name(hp_ctx *c, hp_node node);

/* A number that is equal for two handles to one node. */
HP_API uint64_t hp_node_id(hp_ctx *c, hp_node node);

/* The node that an input came from, or NULL if it needs no gradient. `output_nr` may be NULL. */
HP_API int64_t hp_node_input_count(hp_ctx *c, hp_node node);
HP_API hp_node hp_node_input(hp_ctx *c, hp_node node, int64_t index, int64_t *output_nr);

/* A leaf node's tensor, while that exists; otherwise NULL. */
HP_API hp_tensor hp_node_leaf(hp_ctx *c, hp_node node);

/* The graph behind `outputs` in Graphviz's language. The innermost scope owns the text. */
HP_API const char *hp_graph_to_dot(hp_ctx *c, const hp_tensor *outputs, int64_t count);

/* ---- Extension points ---- */

/* Calls `hook` with the complete gradient of `t`, before anything else uses it. The hook's one
 * output replaces the gradient unless it is left NULL. Hooks run in the order of adding.
 * `id`, unless NULL, receives the number that removes it. */
HP_API hp_status hp_tensor_add_hook(hp_ctx *c, hp_tensor t, const hp_callback *hook, int64_t *id);
HP_API hp_status hp_tensor_remove_hook(hp_ctx *c, hp_tensor t, int64_t id);

typedef struct hp_custom_op {
    uint64_t size;
    const char *name;
    /* Runs unrecorded. It may call hp_custom_save. */
    hp_function forward;
    /* Its inputs are the outputs' gradients, which are zeros where none arrived and NULL for an
     * integer output, followed by the saved tensors. Its outputs are the inputs' gradients, each of
     * which may be left NULL. Written with ops, it can be differentiated in turn. */
    hp_function backward;
    void *payload;
    hp_destructor destroy; /* called when this one application is no longer needed */
    /* With a sharding rule, both functions get the local parts of DTensors. It labels each
     * dimension of each input and output with a letter, as in "bi,io->bo", or with _ if the op
     * needs it whole. An output without an input's label is a sum over it. Without a rule they get
     * the DTensors. */
    const char *sharding;
} hp_custom_op;

/* Applies a function with a backward of its own. Inputs may be NULL. It can have up to 32 each of
 * inputs, outputs and saved tensors. */
HP_API hp_status hp_custom_apply(hp_ctx *c, const hp_custom_op *op, const hp_tensor *inputs,
                                 int64_t input_count, hp_tensor *outputs, int64_t output_count);

/* Saves a tensor for a custom op's backward, from its forward. A saved input or output has its
 * history again in a backward with create_graph. */
HP_API hp_status hp_custom_save(hp_ctx *c, hp_tensor t);
