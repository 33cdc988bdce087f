/* Layer norm over the last dimension, and RMS norm, which is the same without centering. */
#include "kernels/nn/norm.h"
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"

enum { X, WEIGHT, BIAS };
enum { MOMENTS = 1 };                   /* the second output: each row's mean and 1 / deviation */
enum { GIVEN_MOMENTS = 2, GIVEN_GRAD }; /* the fused backward's inputs after X and WEIGHT */

typedef struct norm_attributes {
    double epsilon;
    bool centered;
    bool is_needed[BIAS +
                   1]; /* in backward; a gradient of the weight or the bias that is not is empty */
} norm_attributes;

static bool infer(hp_ctx *c, op_call *call) {
    const tensor *x = call->inputs[X];
    hp_dtype dtype;
    if (!op_lowered_dtype(c, call, OP_ALL, &dtype))
        return false;
    if (x->shape.rank == 0)
        return REJECT(c, "a scalar has no last dimension to normalize");
    if (!(((const norm_attributes *)call->attributes)->epsilon >= 0))
        return REJECT(c, "epsilon must not be negative");
    for (int i = WEIGHT; i <= BIAS; i++)
        if (call->inputs[i] &&
            !shape_equal(&call->inputs[i]->shape,
                         &(shape){.rank = 1, .sizes = {shape_from_end(&x->shape, 0)}}))
            return REJECT(c, "the %s is %s, but the input is %s", i == WEIGHT ? "weight" : "bias",
                          shape_describe(&call->inputs[i]->shape).text,
                          shape_describe(&x->shape).text);
    shape moments = x->shape;
    moments.sizes[moments.rank - 1] = 2;
    return op_add_output(c, call, dtype, &x->shape) &&
           op_add_output(c, call, dtype_widened(dtype), &moments);
}

static norm_arguments common_arguments(const op_call *call) {
    const norm_attributes *a = call->attributes;
    const shape *x = &call->inputs[X]->shape;
    return (norm_arguments){
        .x = tensor_data(call->inputs[X]),
        .weight = tensor_data_or_null(call->inputs[WEIGHT]),
        .out = tensor_data(call->outputs[0]),
        .rows = shape_count_between(x, 0, x->rank - 1),
        .width = shape_from_end(x, 0),
        .epsilon = a->epsilon,
        .centered = a->centered,
    };
}

static bool kernel(hp_ctx *c, const op_call *call) {
    norm_arguments arguments = common_arguments(call);
    arguments.bias = tensor_data_or_null(call->inputs[BIAS]);
    arguments.moments = tensor_data(call->outputs[MOMENTS]);
    kernel_norm(c, call->inputs[X]->dtype, &arguments);
    return ctx_ok(c);
}

static bool backward_infer(hp_ctx *c, op_call *call) {
    const norm_attributes *a = call->attributes;
    const tensor *x = call->inputs[X];
    if (!op_add_output(c, call, x->dtype, &x->shape))
        return false;
    for (int i = WEIGHT; i <= BIAS; i++) {
        shape row = {.rank = 1, .sizes = {a->is_needed[i] ? shape_from_end(&x->shape, 0) : 0}};
        if (!op_add_output(c, call, dtype_widened(x->dtype), &row))
            return false;
    }
    return true;
}

static void *gradient_data(const op_call *call, int output) {
    const norm_attributes *a = call->attributes;
    return a->is_needed[output] ? tensor_data(call->outputs[output]) : NULL;
}

static bool backward_kernel(hp_ctx *c, const op_call *call) {
    norm_arguments arguments = common_arguments(call);
    arguments.moments = tensor_data(call->inputs[GIVEN_MOMENTS]);
    arguments.grad = tensor_data(call->inputs[GIVEN_GRAD]);
    return kernel_norm_backward(c, call->inputs[X]->dtype, &arguments, gradient_data(call, WEIGHT),
                                gradient_data(call, BIAS));
}

/* Both directions shard by rows, which the weight, the bias and their gradients do not have. */
static void shard(rule *r) {
    bool is_backward = r->call->input_count > BIAS + 1;
    for (int dimension = 0; dimension + 1 < r->call->inputs[X]->shape.rank; dimension++) {
        int label = rule_add_label(r);
        rule_bind(r, label, X, dimension);
        rule_bind(r, label, RULE_OUTPUT(r->call, 0), dimension);
        rule_bind(r, label, is_backward ? GIVEN_MOMENTS : RULE_OUTPUT(r->call, MOMENTS), dimension);
        if (is_backward)
            rule_bind(r, label, GIVEN_GRAD, dimension);
    }
}

OP_DEFINE_UNLISTED(norm_backward, sizeof(norm_attributes), .shard = shard,
                   .optional = OP_INPUT(WEIGHT), .infer = backward_infer, .kernel = backward_kernel,
                   .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL);

static void backward(hp_ctx *c, op_gradients *g) {
    norm_attributes a = *(const norm_attributes *)g->attributes;
    for (int i = WEIGHT; i <= BIAS; i++)
        a.is_needed[i] = g->needed[i];
    op_run(c, &norm_backward_op, &a,
           HP_TENSORS(g->inputs[X], g->inputs[WEIGHT], g->outputs[MOMENTS], g->grads[0]),
           g->results, g->input_count);
    for (int i = WEIGHT; i <= BIAS; i++)
        g->results[i] = g->needed[i] ? g->results[i] : NULL;
}

static hp_tensor unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const norm_attributes *a = attributes;
    hp_tensor x = inputs[X];
    if (a->centered)
        x = hp_sub(c, x, hp_mean(c, x, HP_INTS(-1), true));
    hp_tensor variance = hp_mean(c, hp_mul(c, x, x), HP_INTS(-1), true);
    x = hp_mul(c, x, hp_rsqrt(c, hp_add(c, variance, hp_number(c, a->epsilon))));
    if (inputs[WEIGHT])
        x = hp_mul(c, x, inputs[WEIGHT]);
    return inputs[BIAS] ? hp_add(c, x, inputs[BIAS]) : x;
}

#define SAVED (OP_INPUT(X) | OP_INPUT(WEIGHT) | OP_INPUT(BIAS) | OP_OUTPUT(MOMENTS))

OP_DEFINE(norm, sizeof(norm_attributes), .shard = shard,
          .optional = OP_INPUT(WEIGHT) | OP_INPUT(BIAS), .infer = infer, .kernel = kernel,
          .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL, .backward = backward,
          .unfused = unfused, .saves = {SAVED, SAVED, SAVED}, .constant = OP_OUTPUT(MOMENTS),
          OP_SAMPLES({"2x3x19 19 19", "F.layer_norm(a, [19], b, c)",
                      &(norm_attributes){.epsilon = 1e-5, .centered = true}},
                     {"67x3 3 -", "F.layer_norm(a, [3], b, eps=0.1)",
                      &(norm_attributes){.epsilon = 0.1, .centered = true}},
                     {"5 - -", "F.layer_norm(a, [5])",
                      &(norm_attributes){.epsilon = 1e-5, .centered = true}},
                     {"0x4 4 4", "F.layer_norm(a, [4], b, c)",
                      &(norm_attributes){.epsilon = 1e-5, .centered = true}},
                     {"3x19 19 -", "F.rms_norm(a, [19], b, 1e-6)",
                      &(norm_attributes){.epsilon = 1e-6, .centered = false}}));

hp_tensor hp_layer_norm(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias, double epsilon) {
    return op_apply(c, &norm_op, &(norm_attributes){.epsilon = epsilon, .centered = true},
                    HP_TENSORS(x, weight, bias));
}

hp_tensor hp_rms_norm(hp_ctx *c, hp_tensor x, hp_tensor weight, double epsilon) {
    return op_apply(c, &norm_op, &(norm_attributes){.epsilon = epsilon, .centered = false},
                    HP_TENSORS(x, weight, NULL));
}
