/* Convolution, pooling, batch norm and flattening as modules. */
#include <math.h>

#include "hp/ops.h"
#include "nn/layer.h"
#include "runtime/sized.h"

static hp_tensor conv2d_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_conv2d(c, x, hp_parameter(c, m, "weight"), layer_bias(c, m), &layer_of(m)->window);
}

hp_status hp_conv2d_create(hp_ctx *c, hp_module *parent, const char *name, int64_t inputs,
                           int64_t outputs, int64_t height, int64_t width,
                           const hp_layer_options *given, hp_module **out) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    int64_t groups = max_i64(layer_read(c, &options).window.groups, 1);
    if (inputs % groups != 0 || outputs % groups != 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%lld groups do not divide %lld and %lld channels",
                      (long long)groups, (long long)inputs, (long long)outputs);
    shape weight = {.rank = 4, .sizes = {outputs, inputs / groups, height, width}};
    double fan_in = (double)weight.sizes[1] * (double)height * (double)width;
    hp_init uniform = {sizeof uniform, .kind = HP_INIT_UNIFORM,
                       .spread = 1 / sqrt(fmax(fan_in, 1))};
    return layer_create(c, parent, name,
                        &(layer_description){.forward = conv2d_forward,
                                             .weight_shape = weight,
                                             .weight = uniform,
                                             .bias_size = outputs,
                                             .bias = uniform},
                        &options, out);
}

static hp_tensor max_pool_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_max_pool2d(c, x, layer_of(m)->height, layer_of(m)->width, &layer_of(m)->window);
}

static hp_tensor avg_pool_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_avg_pool2d(c, x, layer_of(m)->height, layer_of(m)->width, &layer_of(m)->window);
}

static layer read_pooling(hp_ctx *c, int64_t height, int64_t width, const hp_layer_options *given) {
    hp_layer_options options;
    SIZED_READ(c, &options, given, "hp_layer_options");
    layer settings = layer_read(c, &options);
    settings.height = height;
    settings.width = width;
    return settings;
}

hp_status hp_max_pool2d_create(hp_ctx *c, hp_module *parent, const char *name, int64_t height,
                               int64_t width, const hp_layer_options *options, hp_module **out) {
    return layer_create_bare(c, parent, name, max_pool_forward,
                             read_pooling(c, height, width, options), out);
}

hp_status hp_avg_pool2d_create(hp_ctx *c, hp_module *parent, const char *name, int64_t height,
                               int64_t width, const hp_layer_options *options, hp_module **out) {
    return layer_create_bare(c, parent, name, avg_pool_forward,
                             read_pooling(c, height, width, options), out);
}

static hp_tensor batch_norm_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    hp_batch_norm_options options = {sizeof options,
                                     .running_mean = hp_buffer(c, m, "running_mean"),
                                     .running_var = hp_buffer(c, m, "running_var"),
                                     .training = m->is_training,
                                     .momentum = layer_of(m)->momentum,
                                     .epsilon = layer_of(m)->epsilon};
    return hp_batch_norm(c, x, hp_parameter(c, m, "weight"), layer_bias(c, m), &options);
}

hp_status hp_batch_norm_create(hp_ctx *c, hp_module *parent, const char *name, int64_t channels,
                               const hp_layer_options *options, hp_module **out) {
    hp_module *child;
    hp_module **made = parent && !out ? &child : out;
    if (layer_create_norm(c, parent, name, batch_norm_forward, channels, true, options, made) !=
            HP_OK ||
        !made)
        return hp_check(c);
    hp_dtype dtype = dtype_widened(module_find_own(*made, ROLE_PARAMETER, "weight")->value->dtype);
    hp_module_add_buffer(c, *made, "running_mean", &channels, 1,
                         &(hp_init){sizeof(hp_init), .dtype = dtype});
    return hp_module_add_buffer(c, *made, "running_var", &channels, 1,
                                &(hp_init){sizeof(hp_init), .center = 1, .dtype = dtype});
}

static hp_tensor flatten_forward(hp_ctx *c, hp_module *m, hp_tensor x) {
    (void)m;
    return hp_flatten(c, x, 1, -1);
}

hp_status hp_flatten_create(hp_ctx *c, hp_module *parent, const char *name, hp_module **out) {
    return layer_create_bare(c, parent, name, flatten_forward, (layer){0}, out);
}
