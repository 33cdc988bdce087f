/* mean, var, logsumexp and prod: reductions written with other ops. 16-bit floats are widened
 * first. */
#include "ops/statistics.h"

#include <math.h>

#include "autograd/builtin/reshape.h"
#include "autograd/builtin/sum.h"
#include "hp/autograd.h"

static int64_t count_reduced(const shape *of, dimension_set over) {
    shape reduced = reduction_result_shape(of, ~over, false);
    return shape_count(&reduced);
}

static hp_tensor widened_floats(hp_ctx *c, hp_tensor x, const spec *given) {
    if (!dtype_is_differentiable(given->dtype))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the input must be floating, not %s",
                      dtype_name(given->dtype));
    return hp_cast(c, x, dtype_widened(given->dtype));
}

static hp_tensor mean_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const reduction_attributes *how = attributes;
    spec x = op_spec_of(c, inputs[0]);
    hp_tensor total =
        builtin_sum(c, widened_floats(c, inputs[0], &x), how->over, how->keep, HP_NO_DTYPE);
    return hp_cast(c, hp_div(c, total, hp_integer(c, count_reduced(&x.shape, how->over))), x.dtype);
}

OP_DEFINE(mean, .compose = mean_formula,
          OP_SAMPLES({"2x3x4", "a.mean((0, 2), True)",
                      &(reduction_attributes){.over = 0x5, .keep = true}},
                     {"2x3", "a.mean()", &(reduction_attributes){.over = 0x3}},
                     {"0x2", "a.mean(1)", &(reduction_attributes){.over = 0x2}},
                     {"complex:3", "a.mean()", &(reduction_attributes){.over = 0x1}}));

hp_tensor statistics_mean(hp_ctx *c, hp_tensor x, reduction_attributes how) {
    return op_apply(c, &mean_op, &how, &x, 1);
}

typedef struct var_attributes {
    reduction_attributes reduction;
    int64_t correction;
} var_attributes;

static hp_tensor var_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const var_attributes *a = attributes;
    spec given = op_spec_of(c, inputs[0]);
    if (given.dtype == HP_COMPLEX64)
        hp_fail(c, HP_ERROR_ARGUMENT, "is not defined for complex64");
    hp_tensor x = widened_floats(c, inputs[0], &given);
    hp_tensor centered = hp_sub(
        c, x,
        statistics_mean(c, x, (reduction_attributes){.over = a->reduction.over, .keep = true}));
    hp_tensor total = builtin_sum(c, hp_mul(c, centered, centered), a->reduction.over,
                                  a->reduction.keep, HP_NO_DTYPE);
    double freedom =
        fmax((double)count_reduced(&given.shape, a->reduction.over) - (double)a->correction, 0);
    return hp_cast(c, hp_div(c, total, hp_number(c, freedom)), given.dtype);
}

OP_DEFINE(
    var, .compose = var_formula,
    OP_SAMPLES({"3x5", "a.var(1)", &(var_attributes){.reduction = {.over = 0x2}, .correction = 1}},
               {"2x3x2", "a.var((0, 2), correction=0, keepdim=True)",
                &(var_attributes){.reduction = {.over = 0x5, .keep = true}, .correction = 0}}));

static hp_tensor logsumexp_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const reduction_attributes *how = attributes;
    spec given = op_spec_of(c, inputs[0]);
    hp_tensor x = widened_floats(c, inputs[0], &given);
    hp_tensor shift = hp_integer(c, 0);
    if (count_reduced(&given.shape, how->over) > 0) {
        hp_tensor largest = statistics_amax(
            c, hp_detach(c, x), (reduction_attributes){.over = how->over, .keep = true});
        shift = hp_where(c, hp_eq(c, hp_abs(c, largest), hp_number(c, INFINITY)), shift, largest);
    }
    hp_tensor total = builtin_sum(c, hp_exp(c, hp_sub(c, x, shift)), how->over, true, HP_NO_DTYPE);
    shape result = reduction_result_shape(&given.shape, how->over, how->keep);
    return hp_cast(c, builtin_reshape(c, hp_add(c, hp_log(c, total), shift), &result), given.dtype);
}

OP_DEFINE(logsumexp, .compose = logsumexp_formula,
          OP_SAMPLES({"wide:3x5", "a.logsumexp(1)", &(reduction_attributes){.over = 0x2}},
                     {"2x3x2", "a.logsumexp((0, 2), True)",
                      &(reduction_attributes){.over = 0x5, .keep = true}}));

/* prod along one dimension: it multiplies halves until one element is left. Unlike a gradient that
 * divides by each element, that is exact at zeros in every order of derivative. */
static hp_tensor multiply_along(hp_ctx *c, hp_tensor x, int dimension) {
    if (hp_tensor_size(c, x, dimension) == 0)
        return hp_add(c, builtin_sum(c, x, 1U << dimension, true, HP_NO_DTYPE), hp_integer(c, 1));
    for (int64_t size; (size = hp_tensor_size(c, x, dimension)) > 1;) {
        hp_tensor parts[3];
        hp_split(c, x, dimension, (const int64_t[]){size / 2, size / 2, size % 2}, parts, 3);
        x = hp_mul(c, parts[0], parts[1]);
        if (size % 2 != 0)
            x = hp_cat(c, HP_TENSORS(x, parts[2]), dimension);
    }
    return x;
}

static hp_tensor prod_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const reduction_attributes *how = attributes;
    spec given = op_spec_of(c, inputs[0]);
    hp_tensor x = hp_cast(c, inputs[0], dtype_widened(given.dtype));
    for (int dimension = 0; dimension < given.shape.rank; dimension++)
        if (dimension_set_has(how->over, dimension))
            x = multiply_along(c, x, dimension);
    shape result = reduction_result_shape(&given.shape, how->over, how->keep);
    return hp_cast(c, hp_clone(c, builtin_reshape(c, x, &result)),
                   dtype_is_differentiable(given.dtype) ? given.dtype : HP_INT64);
}

OP_DEFINE(prod, .compose = prod_formula,
          OP_SAMPLES({"2x7", "a.prod(1)", &(reduction_attributes){.over = 0x2}},
                     {"ties:6x3", "a.prod(1, True)",
                      &(reduction_attributes){.over = 0x2, .keep = true}},
                     {"2x3", "a.prod()", &(reduction_attributes){.over = 0x3}},
                     {"0x2", "a.prod(0)", &(reduction_attributes){.over = 0x1}},
                     {"int4:2x3", "a.prod(0)", &(reduction_attributes){.over = 0x1}}));

REDUCTION_EXPORT(mean)
REDUCTION_EXPORT(logsumexp)
REDUCTION_EXPORT(prod)

hp_tensor hp_var(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count, bool keep,
                 int64_t correction) {
    var_attributes a = {.reduction = {.keep = keep}, .correction = correction};
    return reduction_read(c, "var", x, dimensions, count, &a.reduction)
               ? op_apply(c, &var_op, &a, &x, 1)
               : op_abandon(c);
}
