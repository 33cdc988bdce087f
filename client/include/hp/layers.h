/* Ready-made modules. `parent`, `name` and `out` are as for hp_module_create. Parameters have
 * PyTorch's names, shapes and default distributions. */
#pragma once

#include "hp/module.h"

typedef struct hp_layer_options {
    uint64_t size;
    const hp_init *weight;
    const hp_init *bias;
    int64_t no_bias;    /* not 0: there is none */
    int64_t transposed; /* not 0: a linear layer's weight is [in, out], as GPT-2 stores it */
    double epsilon;     /* of a norm; by default 1e-5 */
} hp_layer_options;

HP_API hp_status hp_linear_create(hp_ctx *c, hp_module *parent, const char *name, int64_t inputs,
                                  int64_t outputs, const hp_layer_options *options,
                                  hp_module **out);

HP_API hp_status hp_embedding_create(hp_ctx *c, hp_module *parent, const char *name, int64_t count,
                                     int64_t width, const hp_layer_options *options,
                                     hp_module **out);

HP_API hp_status hp_layer_norm_create(hp_ctx *c, hp_module *parent, const char *name, int64_t width,
                                      const hp_layer_options *options, hp_module **out);

/* Does nothing outside training mode. */
HP_API hp_status hp_dropout_create(hp_ctx *c, hp_module *parent, const char *name,
                                   double probability, hp_module **out);
