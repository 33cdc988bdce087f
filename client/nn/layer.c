/* The ready-made layers: linear, embedding, layer norm, RMS norm, dropout and activations. */
#include "nn/layer.h"

#include <math.h>

#include "hp/ops.h"
#include "nn/token_rows.h"
#include "ops/lora_linear.h"
#include "ops/matmul.h"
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

hp_status layer_create(hp_ctx *c, hp_module *parent, const char *name,
                       const layer_description *description, const hp_layer_options *options,
                       hp_module **out) {
    layer settings = layer_read(c, options);
    settings.has_bias = description->bias_size >= 0 && !options->no_bias;
    hp_module *child;
    hp_module **made = parent && !out ? &child : out;
    if (layer_create_bare(c, parent, name, description->forward, settings, made) != HP_OK || !made)
        return hp_check(c);
    hp_init weight = choose_init(c, options->weight, &description->weight, options->dtype);
    hp_init bias = choose_init(c, options->bias, &description->bias, options->dtype);
    hp_module_add_parameter(c, *made, "weight", description->weight_shape.sizes,
                            description->weight_shape.rank, &weight);
    if (settings.has_bias)
        hp_module_add_parameter(c, *made, "bias", &description->bias_size, 1, &bias);
    return c->status;
}

hp_status layer_create_norm(hp_ctx *c, hp_module *parent, const char *name, hp_forward forward,
                            int64_t width, bool has_bias, const hp_layer_options *given,
                            hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    layer_description description = {.forward = forward,
                                     .weight_shape = {.rank = 1, .sizes = {width}},
                                     .weight = {sizeof(hp_init), .center = 1},
                                     .bias_size = has_bias ? width : -1,
                                     .bias = {sizeof(hp_init)}};
    return layer_create(c, parent, name, &description, &options, out);
}

hp_tensor layer_bias(hp_ctx *c, hp_module *m) {
    return layer_of(m)->has_bias ? hp_parameter(c, m, "bias") : NULL;
}

/* Whether a layer and its adapter can run as one op. */
static bool fuses_adapter(hp_module *m) {
    bool is_bare = lora_adapts(m) && !token_rows_module(m) &&
                   !(m->is_training && layer_of(m)->adapter.dropout > 0);
    for (size_t i = 0; is_bare && i < m->child_count; i++)
        is_bare = !module_has_hooks(m->children[i]);
    return is_bare;
}

static hp_tensor linear_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    hp_tensor weight = hp_parameter(c, m, "weight");
    if (fuses_adapter(m)) {
        lora_linear_attributes how = {.scale = lora_scale(&layer_of(m)->adapter),
                                      .is_transposed = layer_of(m)->transposed};
        hp_tensor bias = layer_bias(c, m);
        hp_tensor down = hp_parameter(c, m, LORA_DOWN ".weight");
        return lora_linear(c, x, weight, bias, down, hp_parameter(c, m, LORA_UP ".weight"), how);
    }
    hp_tensor y = matmul_linear(c, x, weight, layer_bias(c, m), layer_of(m)->transposed);
    y = token_rows_correct_logits(c, m, weight, x, y);
    if (!lora_adapts(m))
        return y;
    const lora_settings *adapter = &layer_of(m)->adapter;
    if (m->is_training && adapter->dropout > 0)
        x = hp_dropout(c, x, adapter->dropout);
    hp_tensor low = hp_mul(c, hp_call(c, m, LORA_DOWN, x), hp_number(c, lora_scale(adapter)));
    return hp_add(c, y, hp_call(c, m, LORA_UP, low));
}

bool layer_is_linear(const hp_module *m) {
    return m->forward == linear_forward;
}

hp_status hp_linear_create(hp_ctx *c, hp_module *parent, const char *name, int64_t inputs,
                           int64_t outputs, const hp_layer_options *given, hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    hp_init uniform = {sizeof uniform, .kind = HP_INIT_UNIFORM,
                       .spread = 1 / sqrt((double)max_i64(inputs, 1))};
    shape weight = options.transposed ? (shape){.rank = 2, .sizes = {inputs, outputs}}
                                      : (shape){.rank = 2, .sizes = {outputs, inputs}};
    return layer_create(c, parent, name,
                        &(layer_description){.forward = linear_forward,
                                             .weight_shape = weight,
                                             .weight = uniform,
                                             .bias_size = outputs,
                                             .bias = uniform},
                        &options, out);
}

static hp_tensor embedding_forward(hp_ctx *c, hp_module *m, hp_tensor ids) {
    hp_tensor y = hp_embedding(c, ids, hp_parameter(c, m, "weight"));
    return token_rows_of(m) ? token_rows_replace(c, m, hp_parameter(c, m, TOKEN_ROWS_PATH), ids, y)
                            : y;
}

bool layer_is_embedding(const hp_module *m) {
    return m->forward == embedding_forward;
}

hp_status hp_embedding_create(hp_ctx *c, hp_module *parent, const char *name, int64_t count,
                              int64_t width, const hp_layer_options *given, hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    layer_description description = {
        .forward = embedding_forward,
        .weight_shape = {.rank = 2, .sizes = {count, width}},
        .weight = {sizeof(hp_init), .kind = HP_INIT_NORMAL, .spread = 1},
        .bias_size = -1};
    return layer_create(c, parent, name, &description, &options, out);
}

static hp_tensor layer_norm_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_layer_norm(c, x, hp_parameter(c, m, "weight"), layer_bias(c, m),
                         layer_of(m)->epsilon);
}

hp_status hp_layer_norm_create(hp_ctx *c, hp_module *parent, const char *name, int64_t width,
                               const hp_layer_options *options, hp_module **out) {
    return layer_create_norm(c, parent, name, layer_norm_forward, width, true, options, out);
}

static hp_tensor rms_norm_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_rms_norm(c, x, hp_parameter(c, m, "weight"), layer_of(m)->epsilon);
}

hp_status hp_rms_norm_create(hp_ctx *c, hp_module *parent, const char *name, int64_t width,
                             const hp_layer_options *options, hp_module **out) {
    return layer_create_norm(c, parent, name, rms_norm_forward, width, false, options, out);
}

static hp_tensor dropout_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_dropout(c, x, m->is_training ? layer_of(m)->probability : 0);
}

hp_status hp_dropout_create(hp_ctx *c, hp_module *parent, const char *name, double probability,
                            hp_module **out) {
    if (!(probability >= 0 && probability <= 1))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the probability of dropout must be from 0 to 1, not %g", probability);
    return layer_create_bare(c, parent, name, dropout_forward, (layer){.probability = probability},
                             out);
}

static hp_tensor activation_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return layer_of(m)->function(c, x);
}

hp_status hp_activation_create(hp_ctx *c, hp_module *parent, const char *name,
                               hp_tensor (*function)(hp_ctx *c, hp_tensor x), hp_module **out) {
    if (!function)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "an activation's function is NULL");
    return layer_create_bare(c, parent, name, activation_forward, (layer){.function = function},
                             out);
}
