/* Creates a layer's module and parameters. */
#include "nn/layer.h"

#include "runtime/sized.h"

static const double USUAL_EPSILON = 1e-5;

layer layer_read(hp_ctx *c, const hp_layer_options *options) {
    layer settings = {.transposed = options->transposed != 0,
                      .epsilon = options->epsilon != 0 ? options->epsilon : USUAL_EPSILON,
                      .momentum = options->momentum};
    SIZED_READ(c, &settings.window, options->window, "hp_window_options");
    settings.window.size = sizeof settings.window;
    return settings;
}

hp_status layer_create_bare(hp_ctx *c, hp_module *parent, const char *name, hp_forward forward,
                            layer settings, hp_module **out) {
    hp_module_options options = {sizeof options, .settings = &settings,
                                 .settings_size = sizeof settings};
    return hp_module_create(c, parent, name, forward, &options, out);
}

static hp_init choose_init(hp_ctx *c, const hp_init *given, const hp_init *usual, int64_t dtype) {
    hp_init chosen = *usual;
    if (given)
        SIZED_READ(c, &chosen, given, "hp_init");
    chosen.size = sizeof chosen;
    if (!chosen.dtype && !chosen.tied)
        chosen.dtype = dtype;
    return chosen;
}

hp_status layer_create(hp_ctx *c, hp_module *parent, const char *name, const layer_plan *plan,
                       const hp_layer_options *options, hp_module **out) {
    layer settings = layer_read(c, options);
    settings.has_bias = plan->bias_size >= 0 && !options->no_bias;
    hp_module *child;
    hp_module **made = parent && !out ? &child : out;
    if (layer_create_bare(c, parent, name, plan->forward, settings, made) != HP_OK || !made)
        return hp_check(c);
    hp_init weight = choose_init(c, options->weight, &plan->weight, options->dtype);
    hp_init bias = choose_init(c, options->bias, &plan->bias, options->dtype);
    hp_module_add_parameter(c, *made, "weight", plan->weight_shape.sizes, plan->weight_shape.rank,
                            &weight);
    if (settings.has_bias)
        hp_module_add_parameter(c, *made, "bias", &plan->bias_size, 1, &bias);
    return c->status;
}

hp_status layer_create_norm(hp_ctx *c, hp_module *parent, const char *name, hp_forward forward,
                            int64_t width, bool has_bias, const hp_layer_options *given,
                            hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    layer_plan plan = {.forward = forward,
                       .weight_shape = {.rank = 1, .sizes = {width}},
                       .weight = {sizeof(hp_init), .center = 1},
                       .bias_size = has_bias ? width : -1,
                       .bias = {sizeof(hp_init)}};
    return layer_create(c, parent, name, &plan, &options, out);
}

hp_tensor layer_bias(hp_ctx *c, hp_module *m) {
    return layer_of(m)->has_bias ? hp_parameter(c, m, "bias") : NULL;
}
