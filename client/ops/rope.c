/* Rotary position embedding. */
#include <inttypes.h>
#include <math.h>

#include "autograd/builtin/builtin.h"
#include "hp/autograd.h"
#include "ops/turn.h"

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
        return turn_pairs(c, inputs[0], cosines, sines);
    hp_tensor first = hp_mul(c, halves[0], cosines);
    first = hp_sub(c, first, hp_mul(c, halves[1], sines));
    hp_tensor second = hp_mul(c, halves[1], cosines);
    second = hp_add(c, second, hp_mul(c, halves[0], sines));
    return hp_cast(c, hp_cat(c, HP_TENSORS(first, second), -1), half.dtype);
}

/* The oracle turns each pair as a complex number. */
#define TURNED "torch.view_as_real(torch.complex(*a.chunk(2, -1)) * (1j * b).exp()).mT.flatten(-2)"

OP_DEFINE(rotary, .compose = rotary_formula,
          OP_SAMPLES({"2x3x4 3x2", TURNED}, {"2x2x3x10 fixed:2x1x3x5", TURNED}));
OP_EXPORT_BINARY(rotary)
