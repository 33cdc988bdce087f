/* What the ready-made layers of hp/layers.h share. */
#pragma once

#include "hp/layers.h"
#include "nn/lora.h"
#include "nn/module.h"

/* The settings of every layer. Each uses the fields that apply to it. */
typedef struct layer {
    bool has_bias;
    bool transposed;
    lora_settings adapter;
    double epsilon;
    double momentum;
    double probability;
    int64_t height;
    int64_t width;
    hp_window_options window;
    hp_tensor (*function)(hp_ctx *c, hp_tensor x);
} layer;

/* A layer's parameters, and how they start unless the options say otherwise. */
typedef struct layer_description {
    hp_forward forward;
    shape weight_shape;
    hp_init weight;
    int64_t bias_size; /* -1 if the layer never has one */
    hp_init bias;
} layer_description;

/* Creates a layer with a weight, and with a bias if the description and the options allow one. */
hp_status layer_create(hp_ctx *c, hp_module *parent, const char *name,
                       const layer_description *description, const hp_layer_options *options,
                       hp_module **out);

/* Creates a norm layer, whose weight starts as ones. */
hp_status layer_create_norm(hp_ctx *c, hp_module *parent, const char *name, hp_forward forward,
                            int64_t width, bool has_bias, const hp_layer_options *options,
                            hp_module **out);

/* Creates a layer without parameters. */
hp_status layer_create_bare(hp_ctx *c, hp_module *parent, const char *name, hp_forward forward,
                            layer settings, hp_module **out);

/* The settings that the options give. */
layer layer_read(hp_ctx *c, const hp_layer_options *options);

/* Whether a module was made by hp_linear_create, or by hp_embedding_create. */
bool layer_is_linear(const hp_module *m);
bool layer_is_embedding(const hp_module *m);

/* A layer's bias, or NULL if it has none. */
hp_tensor layer_bias(hp_ctx *c, hp_module *m);

static inline const layer *layer_of(const hp_module *m) {
    return m->settings;
}
