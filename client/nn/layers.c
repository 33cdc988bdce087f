/* Linear, embedding, norms, dropout and activations as modules. */
#include <math.h>

#include "hp/ops.h"
#include "nn/layer.h"
#include "nn/lora.h"
#include "ops/matmul.h"
#include "runtime/sized.h"

static hp_tensor linear_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    hp_tensor y = matmul_linear(c, x, hp_parameter(c, m, "weight"), layer_bias(c, m),
                                layer_of(m)->transposed);
    if (!lora_adapts(m))
        return y;
    hp_tensor low = hp_mul(c, hp_call(c, m, LORA_DOWN, x), hp_number(c, lora_scale(m)));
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
                        &(layer_plan){.forward = linear_forward,
                                      .weight_shape = weight,
                                      .weight = uniform,
                                      .bias_size = outputs,
                                      .bias = uniform},
                        &options, out);
}

static hp_tensor embedding_forward(hp_ctx *c, hp_module *m, hp_tensor ids) {
    return hp_embedding(c, ids, hp_parameter(c, m, "weight"));
}

bool layer_is_embedding(const hp_module *m) {
    return m->forward == embedding_forward;
}

hp_status hp_embedding_create(hp_ctx *c, hp_module *parent, const char *name, int64_t count,
                              int64_t width, const hp_layer_options *given, hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    layer_plan plan = {.forward = embedding_forward,
                       .weight_shape = {.rank = 2, .sizes = {count, width}},
                       .weight = {sizeof(hp_init), .kind = HP_INIT_NORMAL, .spread = 1},
                       .bias_size = -1};
    return layer_create(c, parent, name, &plan, &options, out);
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
