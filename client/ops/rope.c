/* The rotary position embedding (RoPE): its angles, and the rotation by them. */
#include <inttypes.h>
#include <math.h>

#include "autograd/dispatch/dispatch.h"
#include "hp/autograd.h"
#include "kernels/nn/rope.h"

typedef struct angle_attributes {
    int64_t width;
    double theta;
} angle_attributes;

static hp_tensor angles_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const angle_attributes *a = attributes;
    if (a->width < 0 || a->width % 2 != 0 || !(a->theta > 0))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the width must be even and theta positive, not %" PRId64 " and %g", a->width,
                      a->theta);
    hp_tensor pairs = hp_cast(c, hp_arange(c, 0, a->width / 2), HP_FLOAT64);
    hp_tensor frequencies =
        hp_pow(c, hp_number(c, a->theta), hp_div(c, pairs, hp_integer(c, -(a->width / 2))));
    return hp_mul(c, hp_unsqueeze(c, hp_cast(c, inputs[0], HP_FLOAT32), -1),
                  hp_cast(c, frequencies, HP_FLOAT32));
}

OP_DEFINE(rotary_angles, .compose = angles_formula,
          OP_SAMPLES({"int9:2x3", "a[..., None] * torch.tensor([1, 0.01])",
                      &(angle_attributes){.width = 4, .theta = 10000}}));

hp_tensor hp_rotary_angles(hp_ctx *c, hp_tensor positions, int64_t width, double theta) {
    return op_apply(c, &rotary_angles_op, &(angle_attributes){.width = width, .theta = theta},
                    &positions, 1);
}

/* ---- The fused rotation, for plain tensors and angles that need no gradient ---- */

enum { X, COSINES, SINES };

static rope_operand operand_of(hp_ctx *c, const tensor *t) {
    return (rope_operand){.data = tensor_host_data(c, t), .strides = t->strides};
}

static bool kernel(hp_ctx *c, const op_call *call) {
    shape half = call->inputs[X]->shape;
    half.sizes[half.rank - 1] /= 2;
    tensor cosines = *call->inputs[COSINES];
    tensor sines = *call->inputs[SINES];
    tensor_broadcast(&cosines, &half);
    tensor_broadcast(&sines, &half);
    rope_arguments arguments = {
        .x = operand_of(c, call->inputs[X]),
        .cosines = operand_of(c, &cosines),
        .sines = operand_of(c, &sines),
        .out = operand_of(c, call->outputs[0]),
        .sizes = half.sizes,
        .rank = half.rank - 1,
        .pairs = shape_from_end(&half, 0),
        .direction = *(const float *)call->attributes,
    };
    kernel_rope(c, &arguments);
    return true;
}

/* Heads are stored as attention stores them, so that joining their gradients again is a view. */
static bool infer(hp_ctx *c, op_call *call) {
    enum { HEAD = 1, ROW, COLUMN, DIMENSIONS };
    const tensor *x = call->inputs[X];
    tensor *out = op_add_output(c, call, x->dtype, &x->shape);
    if (out && x->shape.rank == DIMENSIONS && x->strides[HEAD] < x->strides[ROW]) {
        out->strides[HEAD] = x->shape.sizes[COLUMN];
        out->strides[ROW] = x->shape.sizes[HEAD] * x->shape.sizes[COLUMN];
    }
    return out != NULL;
}

static void backward(hp_ctx *c, op_gradients *g);

/* x is [..., 2 * pairs], computed in float32. The cosines and sines are float32 [..., pairs], and
 * broadcast. The attribute is the direction, 1 or -1. */
OP_DEFINE_UNLISTED(fused_rope, sizeof(float), .infer = infer, .kernel = kernel, .rows = OP_ALL,
                   .backward = backward, .saves = {OP_INPUT(COSINES) | OP_INPUT(SINES)});

static void backward(hp_ctx *c, op_gradients *g) {
    float back = -*(const float *)g->attributes;
    g->results[X] = op_apply(c, &fused_rope_op, &back,
                             HP_TENSORS(g->grads[0], g->inputs[COSINES], g->inputs[SINES]));
}

/* ---- The public op ---- */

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

/* The samples' expression in PyTorch rotates each pair as a complex number. */
#define ROTATED "torch.view_as_real(torch.complex(*a.chunk(2, -1)) * (1j * b).exp()).mT.flatten(-2)"

OP_DEFINE(rotary, .compose = rotary_formula,
          OP_SAMPLES({"2x3x4 3x2", ROTATED}, {"2x2x3x10 fixed:2x1x3x5", ROTATED}));
OP_EXPORT_BINARY(rotary)
