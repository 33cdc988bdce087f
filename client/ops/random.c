/* Random tensors and dropout. Dropout saves no mask: backward draws the same one again. */
#include "ops/random.h"

#include <math.h>

#include "autograd/dispatch/dispatch.h"
#include "autograd/recompute/region.h"
#include "autograd/sharding/rule.h"
#include "hp/dtensor.h"

static bool random_infer(hp_ctx *c, op_call *call) {
    const spec *result = &((const random_attributes *)call->attributes)->result;
    if (!dtype_check(c, result->dtype))
        return false;
    if (dtype_kind_of(result->dtype) != KIND_FLOATING)
        return REJECT(c, "the dtype must be floating, not %s", dtype_name(result->dtype));
    return op_add_output_like(c, call, result);
}

static bool random_kernel(hp_ctx *c, const op_call *call) {
    const random_attributes *a = call->attributes;
    const tensor *out = call->outputs[0];
    random_arguments arguments = {.out = tensor_data(out),
                                  .key = a->key,
                                  .normal = a->normal,
                                  .center = a->center,
                                  .spread = a->spread};
    kernel_random_fill(c, out->dtype, &arguments, tensor_count(out), call->place);
    return true;
}

OP_DEFINE(random, sizeof(random_attributes), .infer = random_infer, .kernel = random_kernel,
          .runs_on_gpu = op_gpu_has_dtypes, .localize = op_localize_spec, .dense = OP_ALL,
          OP_SAMPLES({"", NULL,
                      &(random_attributes){
                          .result = {.dtype = HP_FLOAT32, .shape = {.rank = 2, .sizes = {7, 29}}},
                          .key = 1,
                          .normal = true,
                          .center = 2,
                          .spread = 3}},
                     {"", NULL,
                      &(random_attributes){
                          .result = {.dtype = HP_FLOAT32, .shape = {.rank = 1, .sizes = {37}}},
                          .key = 2,

                          .center = -1,
                          .spread = 2}}));

hp_tensor random_tensor(hp_ctx *c, const random_attributes *attributes) {
    return op_apply(c, &random_op, attributes, NULL, 0);
}

static hp_tensor draw(hp_ctx *c, random_attributes attributes, const int64_t *sizes, int64_t rank) {
    spec *result = &attributes.result;
    if (!shape_read(c, sizes, rank, 0, &result->shape) ||
        (result->layout && !layout_fits(c, result->layout, HP_FLOAT32, &result->shape)))
        return POISON;
    if (result->layout && result->layout->partials &&
        !REJECT(c, "random numbers cannot be partial"))
        return POISON;
    attributes.key = region_random_key(c);
    ctx_mode outer = c->mode;
    if (outer.is_dry_run) /* a dry run has no keys to give */
        c->mode.default_device = &meta_device;
    hp_tensor drawn = random_tensor(c, &attributes);
    c->mode = outer;
    return drawn;
}

static hp_tensor draw_uniform(hp_ctx *c, hp_dtype dtype, const int64_t *sizes, int64_t rank,
                              const hp_layout *layout) {
    /* Half a step below the middle, so that the values are exact multiples of 2^-24 below 1. */
    double center = 0.5 - ldexp(0.5, -RANDOM_BITS);
    bool is_narrow = dtype == HP_BFLOAT16 || dtype == HP_FLOAT16;
    random_attributes uniform = {
        .result = {.dtype = is_narrow ? HP_FLOAT32 : dtype, .layout = layout},
        .center = center,
        .spread = 0.5};
    if (!is_narrow)
        return draw(c, uniform, sizes, rank);
    /* Rounding to nearest would reach 1, so the values are cut to what the dtype holds exactly. */
    scope opened = scope_open(c);
    hp_tensor steps = hp_number(c, dtype == HP_BFLOAT16 ? 0x1p8 : 0x1p11);
    hp_tensor cut = hp_div(c, hp_floor(c, hp_mul(c, draw(c, uniform, sizes, rank), steps)), steps);
    return scope_close_returning(c, opened, hp_cast(c, cut, dtype));
}

hp_tensor hp_random_uniform(hp_ctx *c, hp_dtype dtype, const int64_t *sizes, int64_t rank) {
    return draw_uniform(c, dtype, sizes, rank, NULL);
}

hp_tensor hp_dtensor_random_uniform(hp_ctx *c, hp_dtype dtype, const int64_t *sizes, int64_t rank,
                                    const hp_layout *layout) {
    return ctx_require(c, layout, "the layout") ? draw_uniform(c, dtype, sizes, rank, layout)
                                                : POISON;
}

hp_tensor hp_dtensor_random_normal(hp_ctx *c, hp_dtype dtype, const int64_t *sizes, int64_t rank,
                                   const hp_layout *layout) {
    random_attributes normal = {
        .result = {.dtype = dtype, .layout = layout}, .normal = true, .spread = 1};
    return ctx_require(c, layout, "the layout") ? draw(c, normal, sizes, rank) : POISON;
}

hp_tensor hp_random_normal(hp_ctx *c, hp_dtype dtype, const int64_t *sizes, int64_t rank) {
    return draw(c, (random_attributes){.result = {.dtype = dtype}, .normal = true, .spread = 1},
                sizes, rank);
}

static bool dropout_kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    dropout_arguments arguments = {.x = tensor_data(call->inputs[0]),
                                   .out = tensor_data(out),
                                   .mask = *(const dropout_mask *)call->attributes};
    kernel_dropout(c, out->dtype, &arguments, tensor_count(out), call->place);
    return true;
}

static void dropout_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = random_apply_mask(c, g->grads[0], g->attributes);
}

OP_DEFINE(dropout, sizeof(dropout_mask), .infer = op_infer_like_floating_input,
          .kernel = dropout_kernel, .runs_on_gpu = op_gpu_has_dtypes, .shard = rule_elementwise,
          .linear = {OP_INPUT(0)}, .dense = OP_ALL, .backward = dropout_backward,
          OP_SAMPLES({"3x13", NULL, &(dropout_mask){.key = 7, .threshold = 1U << 31, .scale = 2}},
                     {"0", "a", &(dropout_mask){.key = 7, .threshold = 1U << 31, .scale = 2}}));

hp_tensor random_apply_mask(hp_ctx *c, hp_tensor x, const dropout_mask *mask) {
    return mask->threshold == 0 ? tensor_new_handle(c, tensor_of(c, x))
                                : op_apply(c, &dropout_op, mask, HP_TENSORS(x));
}

bool random_draw_mask(hp_ctx *c, double probability, dropout_mask *out) {
    *out = (dropout_mask){0};
    if (!(probability >= 0 && probability <= 1))
        return REJECT(c, "the probability of dropout must be from 0 to 1, not %g", probability);
    if (probability > 0)
        *out = (dropout_mask){.key = region_random_key(c),
                              .threshold = (uint32_t)fmin(ceil(ldexp(probability, 32)), UINT32_MAX),
                              .scale = probability < 1 ? 1 / (1 - probability) : 0};
    return true;
}

hp_tensor hp_dropout(hp_ctx *c, hp_tensor x, double probability) {
    dropout_mask mask;
    if (!tensor_of(c, x) || !random_draw_mask(c, probability, &mask))
        return POISON;
    return random_apply_mask(c, x, &mask);
}
