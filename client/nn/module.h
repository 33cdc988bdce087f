/* The inside of a module. */
#pragma once

#include "hp/module.h"
#include "tensor/tensor.h"

typedef struct parameter {
    site *site; /* holds its path */
    tensor *value;
} parameter;

typedef struct parameter_list {
    parameter *items;
    size_t count;
    size_t capacity;
} parameter_list;

struct hp_module {
    object base;
    site *site;
    hp_forward forward;
    hp_function forward_many;
    void *settings;
    hp_destructor settings_destroy;
    bool is_training;

    hp_module **children;
    size_t child_count;
    size_t child_capacity;
    parameter_list own;

    parameter_list all; /* uncounted; see module_parameters */
    uint64_t all_as_of;
};

/* The parameters at and below `m`, each once. The list lasts until the context gains a parameter.
 * NULL after an error. */
const parameter_list *module_parameters(hp_ctx *c, hp_module *m);

/* Checks the name of a new child or parameter of `m`, which may be NULL. */
bool module_check_name(hp_ctx *c, const hp_module *m, const char *name);

/* The module at the first `length` bytes of a path below `m`, or NULL. */
hp_module *module_find(hp_module *m, const char *path, size_t length);

/* The parameter of `m` itself with that name, or NULL. */
const parameter *module_find_parameter(const hp_module *m, const char *name);
