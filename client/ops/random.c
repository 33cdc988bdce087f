/* Random tensors and dropout. Dropout saves no mask: backward draws the same one again. */
#include "ops/random.h"

#include <math.h>

#include "autograd/region.h"
#include "kernels/family.h"

static bool random_infer(hp_ctx *c, op_call *call) {
    const spec *result = &((const random_attributes *)call->attributes)->result;
    if (!dtype_check(c, result->dtype))
        return false;
    if (dtype_kind_of(result->dtype) != KIND_FLOATING)
        return REJECT(c, "the dtype must be floating, not %s", dtype_name(result->dtype));
    return op_add_output(c, call, result->dtype, &result->shape);
}

static bool random_kernel(hp_ctx *c, const op_call *call) {
    const random_attributes *a = call->attributes;
    const tensor *out = call->outputs[0];
    random_arguments arguments = {tensor_data(out), a->key, a->normal, a->center, a->spread};
    pool_for(c, kernels_for(c, out->dtype)->random_fill, &arguments, tensor_count(out), POOL_GRAIN);
    return true;
}

OP_DEFINE(random, sizeof(random_attributes), .infer = random_infer, .kernel = random_kernel,
          .dense = OP_ALL,
          OP_SAMPLES({"", NULL, &(random_attributes){{HP_FLOAT32, {2, {7, 29}}}, 1, true, 2, 3}},
                     {"", NULL, &(random_attributes){{HP_FLOAT32, {1, {37}}}, 2, false, -1, 2}}));

hp_tensor random_tensor(hp_ctx *c, const random_attributes *attributes) {
    return op_apply(c, &random_op, attributes, NULL, 0);
}

static hp_tensor draw(hp_ctx *c, random_attributes attributes, const int64_t *sizes, int64_t rank) {
    if (!shape_read(c, sizes, rank, 0, &attributes.result.shape))
        return POISON;
    attributes.key = region_draw_key(c);
    ctx_mode outer = c->mode;
    c->mode.shapes_only = outer.shapes_only || outer.rehearses; /* which has no keys to give */
    hp_tensor drawn = random_tensor(c, &attributes);
    c->mode = outer;
    return drawn;
}

hp_tensor hp_random_uniform(hp_ctx *c, hp_dtype dtype, const int64_t *sizes, int64_t rank) {
    /* Half a step below the middle, so that the values are exact multiples of 2^-24 below 1. */
    double center = 0.5 - ldexp(0.5, -RANDOM_BITS);
    bool is_narrow = dtype == HP_BFLOAT16 || dtype == HP_FLOAT16;
    random_attributes uniform = {
        .result = {is_narrow ? HP_FLOAT32 : dtype}, .center = center, .spread = 0.5};
    if (!is_narrow)
        return draw(c, uniform, sizes, rank);
    /* Rounding to nearest would reach 1, so the values are cut to what the dtype holds exactly. */
    scope opened = scope_open(c);
    hp_tensor steps = hp_number(c, dtype == HP_BFLOAT16 ? 0x1p8 : 0x1p11);
    hp_tensor cut = hp_div(c, hp_floor(c, hp_mul(c, draw(c, uniform, sizes, rank), steps)), steps);
    return scope_close_returning(c, opened, hp_cast(c, cut, dtype));
}

hp_tensor hp_random_normal(hp_ctx *c, hp_dtype dtype, const int64_t *sizes, int64_t rank) {
    return draw(c, (random_attributes){.result = {dtype}, .normal = true, .spread = 1}, sizes,
                rank);
}

static bool dropout_kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    dropout_arguments arguments = {tensor_data(call->inputs[0]), tensor_data(out),
                                   *(const dropout_mask *)call->attributes};
    pool_for(c, kernels_for(c, out->dtype)->dropout, &arguments, tensor_count(out), POOL_GRAIN);
    return true;
}

static void dropout_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = random_apply_mask(c, g->grads[0], g->attributes);
}

OP_DEFINE(dropout, sizeof(dropout_mask), .infer = op_infer_like_floating_input,
          .kernel = dropout_kernel, .dense = OP_ALL, .backward = dropout_backward,
          OP_SAMPLES({"3x13", NULL, &(dropout_mask){7, 1U << 31, 2}},
                     {"0", "a", &(dropout_mask){7, 1U << 31, 2}}));

hp_tensor random_apply_mask(hp_ctx *c, hp_tensor x, const dropout_mask *mask) {
    return mask->threshold == 0 ? tensor_lend(c, tensor_of(c, x))
                                : op_apply(c, &dropout_op, mask, HP_TENSORS(x));
}

bool random_draw_mask(hp_ctx *c, double probability, dropout_mask *out) {
    *out = (dropout_mask){0};
    if (!(probability >= 0 && probability <= 1))
        return REJECT(c, "the probability of dropout must be from 0 to 1, not %g", probability);
    if (probability > 0)
        *out = (dropout_mask){region_draw_key(c),
                              (uint32_t)fmin(ceil(ldexp(probability, 32)), UINT32_MAX),
                              probability < 1 ? 1 / (1 - probability) : 0};
    return true;
}

hp_tensor hp_dropout(hp_ctx *c, hp_tensor x, double probability) {
    dropout_mask mask;
    if (!tensor_of(c, x) || !random_draw_mask(c, probability, &mask))
        return POISON;
    return random_apply_mask(c, x, &mask);
}
