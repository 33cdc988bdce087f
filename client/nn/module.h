/* The inside of a module, PyTorch's nn.Module: its children, parameters, buffers and hooks. */
#pragma once

#include <string.h>

#include "hp/module.h"
#include "nn/wrapper.h"
#include "tensor/tensor.h"

/* Whether a module's tensor is a parameter or a buffer. */
typedef enum role { ROLE_PARAMETER, ROLE_BUFFER, ROLE_COUNT } role;

/* An hp_init, with the key that the seed and the path gave it. */
typedef struct initializer {
    hp_init_kind kind;
    double center;
    double spread;
    hp_forward compute;
    uint64_t key;
} initializer;

/* A module's parameter or buffer. */
typedef struct parameter {
    module_path *path;
    tensor *value;
    initializer init; /* unused if it is tied to an earlier one */
} parameter;

typedef struct parameter_list {
    parameter *items;
    size_t count;
    size_t capacity;
} parameter_list;

/* What a recomputation of a module runs: its forward alone, or the whole call with hooks. */
typedef enum block_kind { BLOCK_FORWARD, BLOCK_WHOLE_CALL, BLOCK_KINDS } block_kind;

/* A parallel plan's forward pre-hook and forward hook, which run outside the user's hooks and the
 * wrappers. Both functions may replace operands, and either may be NULL. `leave` follows `enter`
 * even after an error. */
typedef struct forward_hook {
    void (*enter)(hp_ctx *c, void *owner, hp_tensor *inputs, int64_t count);
    void (*leave)(hp_ctx *c, void *owner, hp_tensor *outputs, int64_t count);
    void *owner;
} forward_hook;

/* The forward hooks that a parallel plan can put on one module, from the outermost. */
typedef enum forward_hook_kind {
    FORWARD_HOOK_OF_MODEL,
    FORWARD_HOOK_OF_STAGE,
    FORWARD_HOOK_OF_STYLE,
    FORWARD_HOOK_KINDS
} forward_hook_kind;

/* What gives a model's compact weights their values: those of this worker's tiles that are on meta.
 */
typedef struct base_loader {
    object base;
    bool (*load)(hp_ctx *c, struct base_loader *self);
} base_loader;

struct hp_module {
    object base;
    module_path *path;
    hp_forward forward;
    hp_function forward_many;
    void *settings;
    hp_destructor settings_destroy;
    bool is_training;
    bool was_training_in_step; /* for steps that are taken again in another call */
    hp_dtype precision;
    closure *hooks[HP_AFTER_BACKWARD + 1]; /* the user's, by hp_hook_kind */
    wrapper *wrapper;                      /* for activation checkpointing, or NULL */
    bool offloads;                         /* its saved tensors go to the swap file */
    /* The closures that recomputations call, made when first needed. They hold no reference to the
     * module, or its own gradients could keep it alive. */
    closure *blocks[BLOCK_KINDS];
    base_loader *base_loader; /* owned; set by hp_model_set_base_dtype */

    /* The parallel layer's part of the module. */
    struct parallel_plan *parallel;        /* owned; set on a model's root */
    struct parallel_style *parallel_style; /* owned */
    forward_hook plan_hooks[FORWARD_HOOK_KINDS];

    hp_module **children;
    size_t child_count;
    size_t child_capacity;
    parameter_list own[ROLE_COUNT]; /* without its children's */

    parameter_list all[ROLE_COUNT]; /* the cache of module_list, which holds no references */
    uint64_t all_as_of[ROLE_COUNT]; /* the context's count of parameters when that was filled */
};

/* Copies `entry` to the end of the list, and retains nothing. False if memory runs out. */
bool parameter_list_append(hp_ctx *c, parameter_list *list, const parameter *entry);

/* The parameters or buffers at and below `m`, each once. The list lasts until the context gains
 * one. NULL after an error. */
const parameter_list *module_list(hp_ctx *c, hp_module *m, role kind);

/* Checks the name of a new child or parameter of `m`, which may be NULL. */
bool module_check_name(hp_ctx *c, const hp_module *m, const char *name);

/* The module at the first `length` bytes of a path below `m`, or NULL. */
hp_module *module_find(hp_module *m, const char *path, size_t length);

/* The parameter or buffer of `m` itself with that name, or NULL. */
const parameter *module_find_own(const hp_module *m, role kind, const char *name);

/* Gives a parameter or buffer uninitialized storage on a device, unless it is there already. A
 * compact one leaves meta only by module_load_base. */
void module_move_value(hp_ctx *c, tensor *value, const device *where);

/* Moves a parameter or buffer that has data to another device than meta, with its values and its
 * gradient. */
void module_carry_value(hp_ctx *c, tensor *value, const device *where);

static inline bool module_load_base(hp_ctx *c, const hp_module *model) {
    return model->base_loader ? model->base_loader->load(c, model->base_loader) : ctx_ok(c);
}

/* Replaces the module's recompute wrapper. NULL takes it off. */
void module_set_wrapper(hp_ctx *c, hp_module *m, wrapper *replacement);

typedef struct module_matches {
    hp_module **modules; /* the caller frees the array with memory_free */
    size_t count;
    size_t capacity;
} module_matches;

/* The outermost modules that match, as hp/wrappers.h describes; none after an error. */
module_matches module_match(hp_ctx *c, hp_module *m, const char *pattern);

/* Whether the user has put any hook on the module itself. */
static inline bool module_has_hooks(const hp_module *m) {
    for (size_t kind = 0; kind < COUNT_OF(m->hooks); kind++)
        if (m->hooks[kind])
            return true;
    return false;
}

/* How many bytes of a path below `m` to skip, to have it relative to `m` as patterns see it. */
static inline size_t module_prefix_length(const hp_module *m) {
    return *m->path->text ? strlen(m->path->text) + strlen(".") : 0;
}
