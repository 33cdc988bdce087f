/* Ready-made modules. `parent`, `name` and `out` are as for hp_module_create. Parameters have
 * PyTorch's names, shapes and default distributions. */
#pragma once

#include "hp/functional.h"
#include "hp/module.h"

typedef struct hp_layer_options {
    uint64_t size;
    const hp_init *weight; /* these two replace PyTorch's distributions */
    const hp_init *bias;
    int64_t no_bias;    /* not 0: there is none */
    int64_t transposed; /* not 0: a linear layer's weight is [in, out], as GPT-2 stores it */
    double epsilon;     /* of a norm; by default 1e-5 */
    double momentum;    /* of batch norm; by default 0.1 */
    const hp_window_options *window;
    int64_t dtype; /* an hp_dtype, for all that has none from an hp_init; by default float32 */
} hp_layer_options;

/* hp_linear with `weight` [outputs, inputs] and `bias` [outputs]. */
HP_API hp_status hp_linear_create(hp_ctx *c, hp_module *parent, const char *name, int64_t inputs,
                                  int64_t outputs, const hp_layer_options *options,
                                  hp_module **out);

/* hp_embedding with `weight` [count, width]. */
HP_API hp_status hp_embedding_create(hp_ctx *c, hp_module *parent, const char *name, int64_t count,
                                     int64_t width, const hp_layer_options *options,
                                     hp_module **out);

/* hp_layer_norm with `weight` and `bias` [width]. */
HP_API hp_status hp_layer_norm_create(hp_ctx *c, hp_module *parent, const char *name, int64_t width,
                                      const hp_layer_options *options, hp_module **out);

/* Dropout, which does nothing outside training mode. */
HP_API hp_status hp_dropout_create(hp_ctx *c, hp_module *parent, const char *name,
                                   double probability, hp_module **out);

/* hp_rms_norm with `weight` [width]. */
HP_API hp_status hp_rms_norm_create(hp_ctx *c, hp_module *parent, const char *name, int64_t width,
                                    const hp_layer_options *options, hp_module **out);

/* Batch norm, with the buffers running_mean and running_var, which it updates in training mode and
 * uses outside it. */
HP_API hp_status hp_batch_norm_create(hp_ctx *c, hp_module *parent, const char *name,
                                      int64_t channels, const hp_layer_options *options,
                                      hp_module **out);

/* Convolution and pooling. Their windows are `height` by `width`, and take the rest from
 * `options->window`. */
HP_API hp_status hp_conv2d_create(hp_ctx *c, hp_module *parent, const char *name, int64_t inputs,
                                  int64_t outputs, int64_t height, int64_t width,
                                  const hp_layer_options *options, hp_module **out);
HP_API hp_status hp_max_pool2d_create(hp_ctx *c, hp_module *parent, const char *name,
                                      int64_t height, int64_t width,
                                      const hp_layer_options *options, hp_module **out);
HP_API hp_status hp_avg_pool2d_create(hp_ctx *c, hp_module *parent, const char *name,
                                      int64_t height, int64_t width,
                                      const hp_layer_options *options, hp_module **out);

/* Joins all dimensions after the first. */
HP_API hp_status hp_flatten_create(hp_ctx *c, hp_module *parent, const char *name, hp_module **out);

/* Any function of one tensor, such as hp_relu, as a module. */
HP_API hp_status hp_activation_create(hp_ctx *c, hp_module *parent, const char *name,
                                      hp_tensor (*function)(hp_ctx *c, hp_tensor x),
                                      hp_module **out);
