/* Batch norm. */
#include "autograd/builtin/builtin.h"
#include "hp/autograd.h"
#include "ops/channel_norm.h"
#include "runtime/sized.h"

enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR, INPUTS };
enum { CHANNEL = 1 };

static const double USUAL_MOMENTUM = 0.1;
static const double USUAL_EPSILON = 1e-5;

typedef struct batch_norm_attributes {
    bool training;
    double momentum;
    double epsilon;
} batch_norm_attributes;

static bool check(hp_ctx *c, const spec *x, const hp_tensor *inputs) {
    static const char *const NAMES[] = {"", "weight", "bias", "running mean", "running variance"};
    if (x->shape.rank < 2 || dtype_kind_of(x->dtype) != KIND_FLOATING)
        return REJECT(c, "the input must be floating and [batch, channels, ...], not %s %s",
                      dtype_name(x->dtype), shape_describe(&x->shape).text);
    for (int i = WEIGHT; i < INPUTS; i++) {
        spec given = inputs[i] ? op_spec_of(c, inputs[i]) : (spec){0};
        if (inputs[i] && dtype_kind_of(given.dtype) != KIND_FLOATING)
            return REJECT(c, "the %s must be floating, not %s", NAMES[i], dtype_name(given.dtype));
        if (inputs[i] &&
            !shape_equal(&given.shape, &(shape){.rank = 1, .sizes = {x->shape.sizes[CHANNEL]}}))
            return REJECT(c, "the %s is %s, but the input is %s", NAMES[i],
                          shape_describe(&given.shape).text, shape_describe(&x->shape).text);
    }
    return !inputs[RUNNING_MEAN] == !inputs[RUNNING_VAR] ||
           REJECT(c, "the running mean and variance go together");
}

static bool is_on_meta(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found && tensor_is_meta(found);
}

static void update_running(hp_ctx *c, hp_tensor running, double momentum, hp_tensor statistic,
                           double factor) {
    hp_tensor flat = hp_flatten(c, hp_detach(c, statistic), 0, -1);
    hp_tensor addend = hp_mul(c, flat, hp_number(c, momentum * factor));
    if (!is_on_meta(c, addend)) /* like any op, it gives only shapes for an input on meta */
        hp_buffer_update(c, running, 1 - momentum, addend);
}

static hp_tensor formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const batch_norm_attributes *a = attributes;
    spec given = op_spec_of(c, inputs[X]);
    if (!check(c, &given, inputs))
        return POISON;
    double count =
        (double)shape_count(&given.shape) / (double)max_i64(given.shape.sizes[CHANNEL], 1);
    bool uses_batch = a->training || !inputs[RUNNING_MEAN];
    if (uses_batch && count == 1)
        hp_fail(c, HP_ERROR_ARGUMENT,
                "a batch's statistics need more than one value for each channel");

    hp_tensor wide[] = {hp_cast(c, inputs[X], dtype_widened(given.dtype)), inputs[WEIGHT],
                        inputs[BIAS]};
    channel_statistics used = {0};
    if (!uses_batch)
        used = (channel_statistics){.mean = inputs[RUNNING_MEAN], .variance = inputs[RUNNING_VAR]};
    hp_tensor y = channel_norm_apply(c, wide, a->epsilon, &used);
    if (a->training && inputs[RUNNING_MEAN] && count > 0) {
        update_running(c, inputs[RUNNING_MEAN], a->momentum, used.mean, 1);
        update_running(c, inputs[RUNNING_VAR], a->momentum, used.variance, count / (count - 1));
    }
    return hp_cast(
        c, y, c->mode.autocast_enabled && given.dtype == HP_FLOAT32 ? HP_BFLOAT16 : given.dtype);
}

OP_DEFINE(batch_norm, .optional = OP_ALL & ~OP_INPUT(X), .compose = formula,
          OP_SAMPLES({"3x2x2x2 2 2 - -", "F.batch_norm(a, None, None, b, c, True)",
                      &(batch_norm_attributes){.training = true, .momentum = 0.1, .epsilon = 1e-5}},
                     {"2x2x19 2 2 - -", "F.batch_norm(a, None, None, b, c, True)",
                      &(batch_norm_attributes){.training = true, .momentum = 0.1, .epsilon = 1e-5}},
                     {"1x2x3x6 - - - -", "F.batch_norm(a, None, None, training=True, eps=0.1)",
                      &(batch_norm_attributes){.training = true, .momentum = 0.1, .epsilon = 0.1}},
                     {"4x3 - - - -", "F.batch_norm(a, None, None, training=True, eps=0.1)",
                      &(batch_norm_attributes){.training = false, .momentum = 0.1, .epsilon = 0.1}},
                     {"2x3x2 3 3 fixed:3 fixedpositive:3", "F.batch_norm(a, d, e, b, c)",
                      &(batch_norm_attributes){
                          .training = false, .momentum = 0.1, .epsilon = 1e-5}}));

hp_tensor hp_batch_norm(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                        const hp_batch_norm_options *given) {
    hp_batch_norm_options options;
    SIZED_READ(c, &options, given, "hp_batch_norm_options");
    batch_norm_attributes a = {.training = options.training != 0,
                               .momentum =
                                   options.momentum != 0 ? options.momentum : USUAL_MOMENTUM,
                               .epsilon = options.epsilon != 0 ? options.epsilon : USUAL_EPSILON};
    if (!(a.momentum > 0 && a.momentum <= 1 && a.epsilon > 0))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "batch_norm: the momentum must be above 0 and at most 1, and epsilon "
                      "positive, not %g and %g",
                      a.momentum, a.epsilon);
    return op_apply(c, &batch_norm_op, &a,
                    HP_TENSORS(x, weight, bias, options.running_mean, options.running_var));
}
