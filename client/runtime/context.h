/* The context: its parts, and the sticky error. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "common/failure.h"
#include "common/text/text.h"
#include "hp/context.h"
#include "runtime/memory.h"
#include "runtime/object.h"
#include "runtime/pool.h"
#include "runtime/random.h"
#include "runtime/scope.h"

/* Where the tensors that backward needs are kept. */
typedef enum save_destination { SAVE_TO_MEMORY, SAVE_TO_HOOKS, SAVE_TO_FILE } save_destination;

/* The open scopes of hp_init_on_device_begin. Bit 0 is the innermost. */
typedef struct init_scopes {
    uint32_t parameters_on_meta;
    uint32_t buffers_on_meta;
    int depth;
} init_scopes;

/* What a callback may change for itself, but not for its caller. */
typedef struct ctx_mode {
    module_path *path; /* the module that is running */
    const char
        *enclosing_op; /* the composite op, user's function or rule that is running, for errors */
    bool in_backward;
    bool grad_enabled;
    bool detects_anomalies;
    bool autocast_enabled;
    /* Where ops compute unless an input is on meta, as under PyTorch's `with torch.device(...)`. */
    const struct device *default_device;
    /* For planning: whatever depends on a weight is on meta, and the model is not changed. */
    bool is_dry_run;
    bool implicit_replication; /* in the library's own formulas, a plain tensor counts as replicated
                                */
    bool is_tensor_parallel;   /* and so it does in all the code of such a model */
    save_destination save_to;
    init_scopes init;
    struct region *region;             /* the recomputed block that is running */
    uint64_t first_recomputed_serial;  /* in a replay, that of the first storage that it makes;
                                          otherwise 0 */
    struct custom_saves *custom_saves; /* in a user's function's forward */
    struct hp_kv_cache *kv_cache;      /* in hp_kv_cache_call */
    struct buffer_update_hook
        *buffer_update_hook; /* in a trainer's loss function, for updates to buffers */
} ctx_mode;

struct hp_ctx {
    hp_status status;
    failure error;
    int64_t rank;        /* named in errors; -1 outside a job of several */
    const char *op_name; /* likewise, while an op runs */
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
    struct kernels_context *kernels;
    struct comm_context *comm;
    struct tensor_context *tensor;
    struct autograd_context *autograd;
    struct nn_context *nn;
    struct parallel_context *parallel;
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

/* Records the first error, after the rank, module path and op in which it happened. */
void ctx_set_error(hp_ctx *c, hp_status status, const char *format, ...) PRINTF_LIKE(3, 4);

/* Both record an error and yield false. */
#define CTX_FAIL(c, status, ...) (ctx_set_error(c, status, __VA_ARGS__), false)
#define REJECT(c, ...) CTX_FAIL(c, HP_ERROR_ARGUMENT, __VA_ARGS__)

/* Whether the context is sound and `pointer` is not NULL; `what` names it in the error. */
static inline bool ctx_require(hp_ctx *c, const void *pointer, const char *what) {
    return ctx_ok(c) && (pointer || REJECT(c, "%s is NULL", what));
}

/* Takes a callback's status into account. Returns ctx_ok. */
bool ctx_note_callback(hp_ctx *c, hp_status returned, const char *what);

/* A text that begins as an error would. */
void ctx_describe(const hp_ctx *c, failure *out, const char *format, ...) PRINTF_LIKE(3, 4);

/* It is silent in a replay. */
void ctx_warn(hp_ctx *c, const char *format, ...) PRINTF_LIKE(2, 3);
