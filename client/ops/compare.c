/* Comparisons and logic, and the ops that pick by them: where, maximum, minimum and clamp. */
#include "autograd/builtin/elementwise.h"

/* `torch` is the op in PyTorch, for the samples. */
#define DEFINE_COMPARISON(name, torch)                                          \
    OP_DEFINE(name, ELEMENTWISE(.loops = &name##_loops, .result = RESULT_BOOL), \
              OP_SAMPLES({"2x1 5", torch}, {"int3:9 int3:9", torch}));          \
    OP_EXPORT_BINARY(name)

DEFINE_COMPARISON(lt, "a < b")
DEFINE_COMPARISON(le, "a <= b")
DEFINE_COMPARISON(gt, "a > b")
DEFINE_COMPARISON(ge, "a >= b")

/* Equality and logic need no order, and so also take complex numbers. */
#define DEFINE_TEST(name, torch)                                                                   \
    OP_DEFINE(                                                                                     \
        name, ELEMENTWISE(.loops = &name##_loops, .result = RESULT_BOOL),                          \
        OP_SAMPLES({"int3:9 int3:2x9", torch}, {"bool:9 9", torch}, {"complex:2 bool:2", torch})); \
    OP_EXPORT_BINARY(name)

DEFINE_TEST(eq, "a == b")
DEFINE_TEST(ne, "a != b")
DEFINE_TEST(logical_and, "a.logical_and(b)")
DEFINE_TEST(logical_or, "a.logical_or(b)")

OP_DEFINE(logical_not, ELEMENTWISE(.loops = &logical_not_loops, .result = RESULT_BOOL),
          OP_SAMPLES({"bool:7", "~a"}, {"int2:7", "a.logical_not()"}));
OP_EXPORT_UNARY(logical_not)

/* ---- Ops that pick one of their operands for each element. A NaN always wins. ---- */

static void where_backward(hp_ctx *c, op_gradients *g) {
    hp_tensor zero = hp_integer(c, 0);
    if (g->needed[1])
        g->results[1] = hp_where(c, g->inputs[0], g->grads[0], zero);
    if (g->needed[2])
        g->results[2] = hp_where(c, g->inputs[0], zero, g->grads[0]);
}

OP_DEFINE(where, ELEMENTWISE(.loops = &where_loops, .conditions = 1), .backward = where_backward,
          .saves = {0, OP_INPUT(0), OP_INPUT(0)},
          OP_SAMPLES({"bool:2x5 5 2x1", "torch.where(a, b, c)"},
                     {"bool:5 int9:5 ()", "torch.where(a, b, c)"},
                     {"bool:3 complex:3 complex:()", "torch.where(a, b, c)"}));

hp_tensor hp_where(hp_ctx *c, hp_tensor condition, hp_tensor yes, hp_tensor no) {
    return op_apply(c, &where_op, NULL, HP_TENSORS(condition, yes, no));
}

typedef hp_tensor comparison(hp_ctx *c, hp_tensor a, hp_tensor b);

/* The backward of maximum and minimum. Equal operands get half of the gradient each. */
static void share_gradient(hp_ctx *c, op_gradients *g, comparison *loses) {
    hp_tensor is_tie = hp_eq(c, g->inputs[0], g->inputs[1]);
    hp_tensor share = hp_where(c, is_tie, hp_mul(c, g->grads[0], hp_number(c, 0.5)), g->grads[0]);
    for (int i = 0; i < 2; i++)
        if (g->needed[i])
            g->results[i] =
                hp_where(c, loses(c, g->inputs[i], g->inputs[1 - i]), hp_integer(c, 0), share);
}

static void maximum_backward(hp_ctx *c, op_gradients *g) {
    share_gradient(c, g, hp_lt);
}

static void minimum_backward(hp_ctx *c, op_gradients *g) {
    share_gradient(c, g, hp_gt);
}

#define BOTH (OP_INPUT(0) | OP_INPUT(1))

OP_DEFINE(maximum, ELEMENTWISE(.loops = &maximum_loops), .backward = maximum_backward,
          .saves = {BOTH, BOTH},
          OP_SAMPLES({"2x5 5", "a.maximum(b)"}, {"ties:9 ties:9", "a.maximum(b)"},
                     {"int9:5 int9:5", "a.maximum(b)"}));
OP_EXPORT_BINARY(maximum)

OP_DEFINE(minimum, ELEMENTWISE(.loops = &minimum_loops), .backward = minimum_backward,
          .saves = {BOTH, BOTH},
          OP_SAMPLES({"2x5 5", "a.minimum(b)"}, {"ties:9 ties:9", "a.minimum(b)"}));
OP_EXPORT_BINARY(minimum)

static hp_tensor bound(hp_ctx *c, hp_tensor x, hp_tensor limit, comparison *exceeds) {
    return limit ? hp_where(c, hp_logical_or(c, exceeds(c, x, limit), hp_ne(c, limit, limit)),
                            limit, x)
                 : x;
}

/* In clamp, a value that equals a bound keeps its whole gradient. */
static hp_tensor clamp_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    (void)attributes;
    if (!inputs[1] && !inputs[2])
        hp_fail(c, HP_ERROR_ARGUMENT, "at least one bound must be given");
    return bound(c, bound(c, inputs[0], inputs[1], hp_lt), inputs[2], hp_gt);
}

OP_DEFINE(clamp, .optional = OP_INPUT(1) | OP_INPUT(2), .compose = clamp_formula,
          OP_SAMPLES({"wide:2x5 unit:() positive:()", "a.clamp(b, c)"},
                     {"ties:9 int2:() -", "a.clamp(min=b.item())"}, {"2x5 - 5", "a.clamp(max=c)"}));

hp_tensor hp_clamp(hp_ctx *c, hp_tensor x, hp_tensor low, hp_tensor high) {
    return op_apply(c, &clamp_op, NULL, HP_TENSORS(x, low, high));
}
