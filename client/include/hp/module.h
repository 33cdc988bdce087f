/* Modules: a tree of named parts, each with its parameters and its forward function.
 * A path joins names with dots, as in "blocks.3.mlp.weight". */
#pragma once

#include "hp/tensor.h"

typedef struct hp_module hp_module;

/* The forward of a module with one input and one output. */
typedef hp_tensor (*hp_forward)(hp_ctx *c, hp_module *self, hp_tensor x);

typedef struct hp_module_options {
    uint64_t size;
    /* Instead of an hp_forward, for any number of inputs and outputs. Its payload is the module. */
    hp_function forward_many;
    /* Settings for hp_module_settings to give back. They are copied. */
    const void *settings;
    uint64_t settings_size;
    /* Is given that copy when the module is destroyed, to free what it points to. */
    hp_destructor settings_destroy;
} hp_module_options;

typedef enum hp_init_kind {
    HP_INIT_CONSTANT = 0, /* `center` */
    HP_INIT_NORMAL = 1,   /* mean `center`, standard deviation `spread` */
    HP_INIT_UNIFORM = 2   /* within `spread` of `center` */
} hp_init_kind;

/* How a parameter starts. Random values depend only on the seed and the parameter's path. */
typedef struct hp_init {
    uint64_t size;
    int64_t kind; /* an hp_init_kind */
    double center;
    double spread;
    int64_t dtype; /* an hp_dtype; by default float32 */
    /* Instead of the fields above, an existing parameter of the same shape to share: a tied
     * weight. */
    hp_tensor tied;
    /* Turns the values above into the first ones, as for a table of frequencies. Its result
     * broadcasts to the shape. It runs unrecorded, perhaps long after the module is built (see
     * hp/meta.h), so it should depend only on the module's settings. */
    hp_forward compute;
} hp_init;

/* Makes a child of `parent`, or a root if that is NULL. A root's name may be NULL; otherwise it
 * begins its paths, which keeps the random numbers of two models apart. A module without a forward
 * is a container, and calling it calls its children in order. `out` may be NULL for a child. */
HP_API hp_status hp_module_create(hp_ctx *c, hp_module *parent, const char *name,
                                  hp_forward forward, const hp_module_options *options,
                                  hp_module **out);

/* Destroys a root module and all below it. NULL is ignored. */
HP_API void hp_module_destroy(hp_ctx *c, hp_module *root);

/* Adds a tensor that requires a gradient. `name` has no dot, and is new in `m`. Without `init` it
 * starts as zeros. */
HP_API hp_status hp_module_add_parameter(hp_ctx *c, hp_module *m, const char *name,
                                         const int64_t *shape, int64_t rank, const hp_init *init);

/* Adds a buffer: state that has no gradient, such as a running mean; see hp_buffer_update. */
HP_API hp_status hp_module_add_buffer(hp_ctx *c, hp_module *m, const char *name,
                                      const int64_t *shape, int64_t rank, const hp_init *init);

/* The module's copy of its settings, or NULL; and its path. Both last as long as it does. */
HP_API void *hp_module_settings(const hp_module *m);
HP_API const char *hp_module_path(const hp_module *m);

/* The module or the parameter at `path` below `m`. It is an error if there is none. */
HP_API hp_module *hp_module_child(hp_ctx *c, hp_module *m, const char *path);
HP_API hp_tensor hp_parameter(hp_ctx *c, hp_module *m, const char *path);

/* The parameters at and below `m`: its own, then each child's, with a tied one listed once.
 * `path`, unless NULL, receives a text that lasts as long as the module. */
HP_API int64_t hp_module_parameter_count(hp_ctx *c, hp_module *m);
HP_API hp_tensor hp_module_parameter_at(hp_ctx *c, hp_module *m, int64_t index, const char **path);

/* The buffer at `path` below `m`, and the buffers at and below `m`, listed as parameters are. */
HP_API hp_tensor hp_buffer(hp_ctx *c, hp_module *m, const char *path);
HP_API int64_t hp_module_buffer_count(hp_ctx *c, hp_module *m);
HP_API hp_tensor hp_module_buffer_at(hp_ctx *c, hp_module *m, int64_t index, const char **path);

/* Clears the gradient of every parameter at and below `m`. */
HP_API hp_status hp_module_clear_grads(hp_ctx *c, hp_module *m);

/* A module starts in training mode. Setting it sets all below it. */
HP_API void hp_module_set_training(hp_module *m, bool training);
HP_API bool hp_module_is_training(const hp_module *m);

/* Calls the module at `path` below `m`, or `m` itself if `path` is NULL. The lists of inputs and
 * outputs cannot be the same. */
HP_API hp_tensor hp_call(hp_ctx *c, hp_module *m, const char *path, hp_tensor x);
HP_API hp_status hp_call_many(hp_ctx *c, hp_module *m, const char *path, const hp_tensor *inputs,
                              int64_t input_count, hp_tensor *outputs, int64_t output_count);

/* Autocast. With HP_BFLOAT16, matmuls, convolutions, attention and norms at and below `m` give
 * bfloat16 from float32 or bfloat16 inputs. Weights, their gradients and all sums inside an op stay
 * float32. HP_FLOAT32 turns that off again, and HP_NO_DTYPE, the default, does as the caller does.
 */
HP_API hp_status hp_module_set_precision(hp_ctx *c, hp_module *m, hp_dtype dtype);

/* A hook's first inputs are those that it may replace, by setting the outputs of the same numbers.
 * A slot that needs no gradient, or got none, is NULL in the backward hooks.
 * HP_AFTER_BACKWARD sees the outputs' gradients without their history. */
typedef enum hp_hook_kind {
    HP_BEFORE_FORWARD = 0,  /* the inputs */
    HP_AFTER_FORWARD = 1,   /* the outputs; then the inputs */
    HP_BEFORE_BACKWARD = 2, /* the outputs' gradients */
    HP_AFTER_BACKWARD = 3   /* the inputs' gradients; then the outputs' */
} hp_hook_kind;

/* Adds a forward hook or a backward hook. Hooks run once for each call of the module, in the order
 * of adding. A module with hooks can have up to 32 inputs and 32 outputs. `id`, unless NULL,
 * receives the number that removes the hook. */
HP_API hp_status hp_module_add_hook(hp_ctx *c, hp_module *m, hp_hook_kind kind,
                                    const hp_callback *hook, int64_t *id);
HP_API hp_status hp_module_remove_hook(hp_ctx *c, hp_module *m, int64_t id);
