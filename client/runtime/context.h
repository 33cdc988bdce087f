/* The context: the modes, the runtime's state, and a pointer to each higher layer's part. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "common/failure.h"
#include "common/text/text.h"
#include "hp/context.h"
#include "runtime/error.h"
#include "runtime/memory.h"
#include "runtime/object.h"
#include "runtime/pool.h"
#include "runtime/random.h"
#include "runtime/scope.h"

/* Where saved tensors go: they stay in memory, are given to a recomputed region's hooks, or are
 * offloaded to the swap file. */
typedef enum save_destination { SAVE_TO_MEMORY, SAVE_TO_HOOKS, SAVE_TO_FILE } save_destination;

/* Where the innermost hp_init_on_device_begin has new parameters and buffers made. NULL is the
 * default device. */
typedef struct init_scope {
    const struct device *parameters;
    const struct device *buffers;
    int depth; /* how many are open */
} init_scope;

/* The modes, which PyTorch keeps in thread-local state. A callback may change them for itself, but
 * not for its caller. */
typedef struct ctx_mode {
    module_path *path; /* of the module that is running */
    /* The composite op, custom op or node that is running, or NULL. Errors name it. */
    const char *enclosing_op;
    bool in_backward;
    bool grad_enabled;
    bool detects_anomalies;
    bool autocast_enabled;
    /* Where ops without inputs compute, as under PyTorch's `with torch.device(...)`. If it is
     * meta, all ops do. */
    const struct device *default_device;
    /* For planning: whatever depends on a weight is on meta, and the model is not changed. */
    bool is_dry_run;
    /* A plain tensor among DTensors counts as replicated. The library's own formulas set the first,
     * which callbacks do not inherit. The second holds in all code of a tensor-parallel model. */
    bool implicit_replication;
    bool is_tensor_parallel;
    save_destination save_to;
    struct saved_tensor_hooks *saved_tensor_hooks; /* in force under SAVE_TO_HOOKS */
    init_scope init;
    struct region *region; /* the recomputed block that is running, or NULL */
    /* In a recomputation, the serial of the first storage that it makes; otherwise 0. */
    uint64_t first_recomputed_serial;
    struct custom_saves *custom_saves; /* set in a custom op's forward */
    struct hp_kv_cache *kv_cache;      /* set in hp_kv_cache_call */
    struct packing *packing;           /* set in hp_model_loss */
    /* Set in a trainer's loss function, where it takes the updates to buffers. */
    struct buffer_update_hook *buffer_update_hook;
} ctx_mode;

struct hp_ctx {
    hp_status status;
    failure error;
    int64_t rank;        /* named in errors; -1 outside a job of several */
    const char *op_name; /* named in errors while an op runs */
    ctx_mode mode;

    hp_ctx_options options;
    allocator memory;
    object_lists objects;
    handle_table handles;
    pool pool;
    random_state random;
    module_path *root_path;
    char *swap_folder;
    int64_t hooks_added;

    /* Each layer above has a part of its own, in its `context.h`. */
    struct devices_context *devices;
    struct kernels_context *kernels;
    struct comm_context *comm;
    struct tensor_context *tensor;
    struct autograd_context *autograd;
    struct nn_context *nn;
    struct parallel_context *parallel;
    struct models_context *models;
};

/* Sets up the runtime's part of a zeroed context. A failure is the context's error. */
void ctx_init(hp_ctx *c, const hp_ctx_options *options);

/* Frees the runtime's part, after every object has been released. */
void ctx_destroy(hp_ctx *c);

static inline bool ctx_ok(const hp_ctx *c) {
    return c && c->status == HP_OK;
}

static inline bool ctx_is_recomputing(const hp_ctx *c) {
    return c->mode.first_recomputed_serial != 0;
}

/* Whether the context is sound and `pointer` is not NULL; `what` names it in the error. */
static inline bool ctx_require(hp_ctx *c, const void *pointer, const char *what) {
    return ctx_ok(c) && (pointer || REJECT(c, "%s is NULL", what));
}
