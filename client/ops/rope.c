/* The rotary position embedding (RoPE): its angles, and the rotation by them. */
#include <inttypes.h>

#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"
#include "common/math/elementary.h"
#include "hp/autograd.h"
#include "hp/dtensor.h"
#include "kernels/nn/rope.h"
#include "ops/indices.h"

typedef struct angle_attributes {
    int64_t width;
    double theta;
} angle_attributes;

static hp_tensor frequencies_of(hp_ctx *c, const angle_attributes *a) {
    int64_t pairs = a->width / 2;
    float *values = memory_array(c, (size_t)pairs, sizeof *values);
    if (!values)
        return POISON;
    for (int64_t i = 0; i < pairs; i++)
        values[i] = (float)math_pow(a->theta, -(double)i / (double)pairs);
    hp_tensor frequencies = hp_tensor_from(c, values, HP_FLOAT32, HP_INTS(pairs));
    memory_free(c, values);
    return frequencies;
}

static hp_tensor angles_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const angle_attributes *a = attributes;
    if (a->width < 0 || a->width % 2 != 0 || !(a->theta > 0)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the width must be even and theta positive, not %" PRId64 " and %g", a->width,
                      a->theta);
        return POISON;
    }
    hp_tensor positions = hp_unsqueeze(c, hp_cast(c, inputs[0], HP_FLOAT32), -1);
    return hp_mul(c, positions, frequencies_of(c, a));
}

OP_DEFINE(rotary_angles, .compose = angles_formula,
          OP_SAMPLES({"int9:2x3", "a[..., None] * torch.tensor([1, 0.01])",
                      &(angle_attributes){.width = 4, .theta = 10000}}));

hp_tensor hp_rotary_angles(hp_ctx *c, hp_tensor positions, int64_t width, double theta) {
    return op_apply(c, &rotary_angles_op, &(angle_attributes){.width = width, .theta = theta},
                    &positions, 1);
}

/* ---- What the two fused rotations share ---- */

enum { X };
enum { HEAD = 1, ROW, COLUMN, DIMENSIONS }; /* of attention's operands */

static bool has_heads_together(const tensor *t) {
    return t->shape.rank == DIMENSIONS && t->strides[HEAD] < t->strides[ROW];
}

/* Heads are stored as attention stores them, so that joining their gradients again is a view. */
static bool add_rotated(hp_ctx *c, op_call *call) {
    const tensor *x = call->inputs[X];
    tensor *out = op_add_output(c, call, x->dtype, &x->shape);
    if (out && has_heads_together(x)) {
        out->strides[HEAD] = x->shape.sizes[COLUMN];
        out->strides[ROW] = x->shape.sizes[HEAD] * x->shape.sizes[COLUMN];
    }
    return out != NULL;
}

/* Completes `a`, which has the angles, and rotates the rows in the order that they are stored in.
 */
static void rotate(hp_ctx *c, const op_call *call, rope_arguments *a) {
    const tensor *x = call->inputs[X];
    const tensor *out = call->outputs[0];
    a->x = tensor_data(x);
    a->out = tensor_data(out);
    a->width = shape_from_end(&x->shape, 0);
    a->rank = x->shape.rank > 1 ? x->shape.rank - 1 : 1;
    a->dimensions[0].size = 1;
    for (int i = 0; i + 1 < x->shape.rank; i++) {
        a->dimensions[i].size = x->shape.sizes[i];
        a->dimensions[i].strides[ROPE_X] = x->strides[i];
        a->dimensions[i].strides[ROPE_OUT] = out->strides[i];
    }
    if (has_heads_together(out)) {
        rope_dimension heads = a->dimensions[HEAD];
        a->dimensions[HEAD] = a->dimensions[ROW];
        a->dimensions[ROW] = heads;
    }
    kernel_rope(c, out->dtype, a);
}

/* ---- By positions and frequencies ---- */

enum { POSITIONS = X + 1, FREQUENCIES };

typedef struct rope_attributes {
    double factor;
    bool is_inverse;
} rope_attributes;

static bool rope_infer(hp_ctx *c, op_call *call) {
    const shape *x = &call->inputs[X]->shape;
    const shape *positions = &call->inputs[POSITIONS]->shape;
    const shape *frequencies = &call->inputs[FREQUENCIES]->shape;
    if (x->rank < 2 || positions->rank != 1 || frequencies->rank != 1 ||
        positions->sizes[0] != shape_from_end(x, 1) ||
        frequencies->sizes[0] > shape_from_end(x, 0) / 2)
        return REJECT(c,
                      "the input %s, the positions %s and the frequencies %s do not fit; they are "
                      "[..., length, width], [length] and [at most width / 2]",
                      shape_describe(x).text, shape_describe(positions).text,
                      shape_describe(frequencies).text);
    hp_dtype dtype;
    return op_floating_dtype(c, call, OP_INPUT(X), &dtype) &&
           op_floating_dtype(c, call, OP_INPUT(FREQUENCIES), &dtype) &&
           indices_check_dtype(c, call->inputs[POSITIONS], "position") && add_rotated(c, call);
}

static float *find_table(hp_ctx *c, const op_call *call) {
    tensor *frequencies = tensor_dense(c, call->inputs[FREQUENCIES], HP_FLOAT32);
    if (!frequencies)
        return NULL;
    rope_angles angles = {.positions = tensor_data(call->inputs[POSITIONS]),
                          .frequencies = tensor_data(frequencies),
                          .length = tensor_count(call->inputs[POSITIONS]),
                          .pairs = tensor_count(frequencies),
                          .factor = (float)((const rope_attributes *)call->attributes)->factor};
    float *table = kernel_rope_table(c, &angles);
    object_release(c, frequencies);
    return table;
}

static bool rope_kernel(hp_ctx *c, const op_call *call) {
    float *table = find_table(c, call);
    if (!table)
        return false;
    int64_t pairs = tensor_count(call->inputs[FREQUENCIES]);
    rope_arguments a = {.cosines = table,
                        .sines = table + pairs,
                        .pairs = pairs,
                        .direction =
                            ((const rope_attributes *)call->attributes)->is_inverse ? -1 : 1};
    rope_dimension *tokens = &a.dimensions[call->inputs[X]->shape.rank - 2];
    tokens->strides[ROPE_COSINES] = 2 * pairs;
    tokens->strides[ROPE_SINES] = 2 * pairs;
    rotate(c, call, &a);
    kernel_rope_table_release(c, table);
    return ctx_ok(c);
}

static void rope_shard(rule *r) {
    int tokens = r->call->inputs[X]->shape.rank - 2;
    for (int dimension = 0; dimension <= tokens; dimension++) {
        int label = rule_label_all(r, dimension, OP_INPUT(POSITIONS) | OP_INPUT(FREQUENCIES));
        if (dimension == tokens)
            rule_bind(r, label, POSITIONS, 0);
    }
}

static void rope_backward(hp_ctx *c, op_gradients *g);

/* The samples' expression in PyTorch: the elements `x` as complex numbers, times `turns`. */
#define TURNED(x, turns) \
    "torch.view_as_real(torch.complex(*" x ".chunk(2, -1)) * " turns ").mT.flatten(-2)"
#define TURNS "(1j * b[:, None] * c).exp()"

OP_DEFINE(rope, sizeof(rope_attributes), .shard = rope_shard, .linear = {OP_INPUT(X)},
          .infer = rope_infer, .kernel = rope_kernel, .runs_on_gpu = op_gpu_has_dtypes,
          .rows = OP_ALL, .backward = rope_backward,
          .saves = {OP_INPUT(POSITIONS) | OP_INPUT(FREQUENCIES)},
          OP_SAMPLES({"2x2x3x10 int9:3 fixedpositive:5", TURNED("a", TURNS),
                      &(rope_attributes){.factor = 1}},
                     {"4x7 int100000:4 fixedpositive:2",
                      "torch.cat([1.2 * " TURNED("a[:, :4]", TURNS) ", a[:, 4:]], -1)",
                      &(rope_attributes){.factor = 1.2}}));

static void rope_backward(hp_ctx *c, op_gradients *g) {
    rope_attributes back = *(const rope_attributes *)g->attributes;
    back.is_inverse = !back.is_inverse;
    g->results[X] = op_apply(c, &rope_op, &back,
                             HP_TENSORS(g->grads[0], g->inputs[POSITIONS], g->inputs[FREQUENCIES]));
}

static hp_tensor replicate_if_plain(hp_ctx *c, hp_tensor t, hp_tensor like) {
    return op_is_plain_tensor(c, t) ? hp_dtensor_replicate_like(c, t, like) : t;
}

hp_tensor hp_rope(hp_ctx *c, hp_tensor x, hp_tensor positions, hp_tensor frequencies,
                  double factor) {
    if (!op_begin(c, "rope", x))
        return op_abandon(c);
    if (c->mode.grad_enabled && hp_tensor_requires_grad(c, frequencies))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the frequencies require a gradient; for angles that learn, use hp_rotary");
    if (!ctx_ok(c))
        return op_abandon(c);
    scope opened = scope_open(c);
    positions = replicate_if_plain(c, positions, x);
    frequencies = replicate_if_plain(c, frequencies, x);
    hp_tensor rotated = op_apply(c, &rope_op, &(rope_attributes){.factor = factor},
                                 HP_TENSORS(x, positions, frequencies));
    return scope_close_returning(c, opened, rotated);
}

/* ---- By any angles. It is fused for plain tensors and angles that need no gradient. ---- */

enum { COSINES = X + 1, SINES };

static bool kernel(hp_ctx *c, const op_call *call) {
    shape half = call->inputs[X]->shape;
    half.sizes[half.rank - 1] /= 2;
    tensor cosines = *call->inputs[COSINES];
    tensor sines = *call->inputs[SINES];
    tensor_broadcast(&cosines, &half);
    tensor_broadcast(&sines, &half);
    rope_arguments a = {.cosines = tensor_data(&cosines),
                        .sines = tensor_data(&sines),
                        .pairs = shape_from_end(&half, 0),
                        .direction = *(const float *)call->attributes};
    for (int i = 0; i + 1 < half.rank; i++) {
        a.dimensions[i].strides[ROPE_COSINES] = cosines.strides[i];
        a.dimensions[i].strides[ROPE_SINES] = sines.strides[i];
    }
    rotate(c, call, &a);
    return ctx_ok(c);
}

static void backward(hp_ctx *c, op_gradients *g);

/* x is [..., 2 * pairs], computed in float32. The cosines and sines are float32 [..., pairs], and
 * broadcast. The attribute is the direction, 1 or -1. */
OP_DEFINE_UNLISTED(fused_rope, sizeof(float), .infer = add_rotated, .kernel = kernel,
                   .runs_on_gpu = op_gpu_has_dtypes, .rows = OP_ALL, .backward = backward,
                   .saves = {OP_INPUT(COSINES) | OP_INPUT(SINES)});

static void backward(hp_ctx *c, op_gradients *g) {
    float back = -*(const float *)g->attributes;
    g->results[X] = op_apply(c, &fused_rope_op, &back,
                             HP_TENSORS(g->grads[0], g->inputs[COSINES], g->inputs[SINES]));
}

static bool can_fuse(hp_ctx *c, hp_tensor x, hp_tensor cosines) {
    return op_is_plain_tensor(c, x) && op_is_plain_tensor(c, cosines) &&
           !hp_tensor_requires_grad(c, cosines) &&
           dtype_widened(hp_tensor_dtype(c, x)) == HP_FLOAT32 &&
           hp_tensor_dtype(c, cosines) == HP_FLOAT32 && hp_tensor_rank(c, cosines) > 0 &&
           2 * hp_tensor_size(c, cosines, -1) == hp_tensor_size(c, x, -1);
}

static hp_tensor rotary_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    (void)attributes;
    hp_tensor halves[2];
    hp_split(c, inputs[0], -1, NULL, halves, 2);
    spec half = op_spec_of(c, halves[0]);
    spec angles = op_spec_of(c, inputs[1]);
    if (dtype_kind_of(half.dtype) != KIND_FLOATING || !shape_covers(&half.shape, &angles.shape))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the angles %s do not fit pairs of %s %s",
                      shape_describe(&angles.shape).text, dtype_name(half.dtype),
                      shape_describe(&half.shape).text);
    hp_tensor cosines = hp_cos(c, inputs[1]);
    hp_tensor sines = hp_sin(c, inputs[1]);
    if (can_fuse(c, inputs[0], cosines))
        return op_apply(c, &fused_rope_op, &(float){1}, HP_TENSORS(inputs[0], cosines, sines));
    hp_tensor first = hp_mul(c, halves[0], cosines);
    first = hp_sub(c, first, hp_mul(c, halves[1], sines));
    hp_tensor second = hp_mul(c, halves[1], cosines);
    second = hp_add(c, second, hp_mul(c, halves[0], sines));
    return hp_cast(c, hp_cat(c, HP_TENSORS(first, second), -1), half.dtype);
}

#define ROTATED TURNED("a", "(1j * b).exp()")

OP_DEFINE(rotary, .compose = rotary_formula,
          OP_SAMPLES({"2x3x4 3x2", ROTATED}, {"2x2x3x10 fixed:2x1x3x5", ROTATED}));
OP_EXPORT_BINARY(rotary)
