/* Linear, embedding, layer norm and dropout as modules. */
#include <math.h>

#include "nn/layer.h"
#include "ops/matmul.h"
#include "runtime/sized.h"

static const double USUAL_EPSILON = 1e-5;

hp_status layer_create(hp_ctx *c, hp_module *parent, const char *name, const layer_plan *plan,
                       const hp_layer_options *options, hp_module **out) {
    layer settings = {
        .has_bias = plan->bias_size >= 0 && !options->no_bias,
        .transposed = options->transposed != 0,
        .epsilon = options->epsilon != 0 ? options->epsilon : USUAL_EPSILON,
    };
    hp_module *child;
    hp_module **made = parent && !out ? &child : out;
    hp_module_options module_options = {sizeof module_options, .settings = &settings,
                                        .settings_size = sizeof settings};
    if (hp_module_create(c, parent, name, plan->forward, &module_options, made) != HP_OK)
        return hp_check(c);
    hp_module_add_parameter(c, *made, "weight", plan->weight_shape.sizes, plan->weight_shape.rank,
                            options->weight ? options->weight : &plan->weight);
    if (settings.has_bias)
        hp_module_add_parameter(c, *made, "bias", &plan->bias_size, 1,
                                options->bias ? options->bias : &plan->bias);
    return c->status;
}

hp_tensor layer_bias(hp_ctx *c, hp_module *m) {
    return layer_of(m)->has_bias ? hp_parameter(c, m, "bias") : NULL;
}

static hp_tensor linear_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return matmul_linear(c, x, hp_parameter(c, m, "weight"), layer_bias(c, m),
                         layer_of(m)->transposed);
}

hp_status hp_linear_create(hp_ctx *c, hp_module *parent, const char *name, int64_t inputs,
                           int64_t outputs, const hp_layer_options *given, hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    hp_init uniform = {sizeof uniform, HP_INIT_UNIFORM,
                       .spread = 1 / sqrt((double)max_i64(inputs, 1))};
    shape weight =
        options.transposed ? (shape){2, {inputs, outputs}} : (shape){2, {outputs, inputs}};
    return layer_create(c, parent, name,
                        &(layer_plan){linear_forward, weight, uniform, outputs, uniform}, &options,
                        out);
}

static hp_tensor embedding_forward(hp_ctx *c, hp_module *m, hp_tensor ids) {
    return hp_embedding(c, ids, hp_parameter(c, m, "weight"));
}

hp_status hp_embedding_create(hp_ctx *c, hp_module *parent, const char *name, int64_t count,
                              int64_t width, const hp_layer_options *given, hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    layer_plan plan = {
        embedding_forward, {2, {count, width}}, {sizeof(hp_init), HP_INIT_NORMAL, .spread = 1}, -1};
    return layer_create(c, parent, name, &plan, &options, out);
}

static hp_tensor layer_norm_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_layer_norm(c, x, hp_parameter(c, m, "weight"), layer_bias(c, m),
                         layer_of(m)->epsilon);
}

hp_status hp_layer_norm_create(hp_ctx *c, hp_module *parent, const char *name, int64_t width,
                               const hp_layer_options *given, hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    layer_plan plan = {
        layer_norm_forward, {1, {width}}, {sizeof(hp_init), .center = 1}, width, {sizeof(hp_init)}};
    return layer_create(c, parent, name, &plan, &options, out);
}

static hp_tensor dropout_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_dropout(c, x, m->is_training ? layer_of(m)->probability : 0);
}

hp_status hp_dropout_create(hp_ctx *c, hp_module *parent, const char *name, double probability,
                            hp_module **out) {
    if (!(probability >= 0 && probability <= 1))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the probability of dropout must be from 0 to 1, not %g", probability);
    hp_module_options options = {sizeof options, .settings = &(layer){.probability = probability},
                                 .settings_size = sizeof(layer)};
    return hp_module_create(c, parent, name, dropout_forward, &options, out);
}
