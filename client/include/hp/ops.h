/* Operations on tensors. They follow PyTorch's functions of the same names, take any strides and
 * empty tensors, and have derivatives of every order unless their results are integers or bool.
 *
 * Float32 and 16-bit results have the same bits on every CPU, but for the sign and payload of a
 * NaN. Subnormal numbers are kept. docs/arithmetic.md defines the bits and states the errors. */
#pragma once

#include "hp/tensor.h"

/* ---- Factories ---- */

/* A tensor in which every element is `value`. */
HP_API hp_tensor hp_full(hp_ctx *c, double value, hp_dtype dtype, const int64_t *shape,
                         int64_t rank);

/* The int64 values from `start` up to, but without, `stop`. */
HP_API hp_tensor hp_arange(hp_ctx *c, int64_t start, int64_t stop);

/* Random numbers: uniform from 0 up to, but without, 1; and standard normal. Each has at most 24
 * random bits. */
HP_API hp_tensor hp_random_uniform(hp_ctx *c, hp_dtype dtype, const int64_t *shape, int64_t rank);
HP_API hp_tensor hp_random_normal(hp_ctx *c, hp_dtype dtype, const int64_t *shape, int64_t rank);

/* ---- Elementwise, with broadcasting and PyTorch's promotion of dtypes ---- */

/* Converts to `dtype`. It gives `x` itself if that has the dtype already. A float becomes an
 * integer by truncation to int64, where a NaN or one out of range gives INT64_MIN; integers wrap.
 */
HP_API hp_tensor hp_cast(hp_ctx *c, hp_tensor x, hp_dtype dtype);

/* Arithmetic that also takes complex numbers. Division of integers gives float32. */
HP_API hp_tensor hp_add(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_sub(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_mul(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_div(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_neg(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_abs(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_conj(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_real(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_imag(hp_ctx *c, hp_tensor x);

/* Arithmetic that takes no complex numbers. A NaN wins a maximum or minimum. */
HP_API hp_tensor hp_pow(hp_ctx *c, hp_tensor base, hp_tensor exponent);
HP_API hp_tensor hp_maximum(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_minimum(hp_ctx *c, hp_tensor a, hp_tensor b);

/* Limits `x` to the range from `low` to `high`. One of the bounds may be NULL. */
HP_API hp_tensor hp_clamp(hp_ctx *c, hp_tensor x, hp_tensor low, hp_tensor high);

/* Takes `yes` where the bool `condition` is true, and `no` elsewhere. */
HP_API hp_tensor hp_where(hp_ctx *c, hp_tensor condition, hp_tensor yes, hp_tensor no);

/* Comparisons and logic, which give bool. */
HP_API hp_tensor hp_eq(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_ne(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_lt(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_le(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_gt(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_ge(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_logical_and(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_logical_or(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_logical_not(hp_ctx *c, hp_tensor x);

/* The elementary functions, which give float32 for integers. */
HP_API hp_tensor hp_exp(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_expm1(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_log(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_log1p(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_sqrt(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_rsqrt(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_sin(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_cos(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_tanh(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_erf(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_sigmoid(hp_ctx *c, hp_tensor x);

/* The sign and rounding, whose gradient is zero. hp_round takes a half to the even number. */
HP_API hp_tensor hp_sign(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_floor(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_ceil(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_round(hp_ctx *c, hp_tensor x);

/* Activations. hp_gelu is exact, and hp_gelu_tanh is GPT-2's approximation. */
HP_API hp_tensor hp_relu(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_leaky_relu(hp_ctx *c, hp_tensor x, double slope);
HP_API hp_tensor hp_elu(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_softplus(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_silu(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_gelu(hp_ctx *c, hp_tensor x);
HP_API hp_tensor hp_gelu_tanh(hp_ctx *c, hp_tensor x);

/* Zeroes each element with that probability and scales the rest. It always does so: a module
 * passes 0 when it is not training. */
HP_API hp_tensor hp_dropout(hp_ctx *c, hp_tensor x, double probability);

/* ---- Reductions. With no dimensions listed they reduce over all. With `keep`, those dimensions
 * stay, with size 1. ---- */

/* Of no elements the sum is 0, the mean NaN, the product 1 and logsumexp minus infinity. */
HP_API hp_tensor hp_sum(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count,
                        bool keep);
HP_API hp_tensor hp_mean(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count,
                         bool keep);
HP_API hp_tensor hp_prod(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count,
                         bool keep);
HP_API hp_tensor hp_logsumexp(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count,
                              bool keep);

/* The variance. It divides by the number of elements less `correction`, which is 1 in PyTorch's
 * default. */
HP_API hp_tensor hp_var(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count, bool keep,
                        int64_t correction);

/* The maximum and the minimum. Equal extremes share the gradient. Of bool, they are "any" and
 * "all". */
HP_API hp_tensor hp_amax(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count,
                         bool keep);
HP_API hp_tensor hp_amin(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count,
                         bool keep);

/* ---- Along one dimension ---- */

/* The int64 index of the first extreme. A NaN is the extreme of both. */
HP_API hp_tensor hp_argmax(hp_ctx *c, hp_tensor x, int64_t dimension, bool keep);
HP_API hp_tensor hp_argmin(hp_ctx *c, hp_tensor x, int64_t dimension, bool keep);

/* The k largest or smallest values, in order, and equal ones by index. `indices` may be NULL. */
HP_API hp_tensor hp_topk(hp_ctx *c, hp_tensor x, int64_t k, int64_t dimension, bool largest,
                         hp_tensor *indices);

/* Cumulative sums and softmax. The result has the shape of `x`. */
HP_API hp_tensor hp_cumsum(hp_ctx *c, hp_tensor x, int64_t dimension);
HP_API hp_tensor hp_softmax(hp_ctx *c, hp_tensor x, int64_t dimension);
HP_API hp_tensor hp_log_softmax(hp_ctx *c, hp_tensor x, int64_t dimension);

/* ---- Views, which share memory. A reshape copies if the strides leave it no choice. ---- */

/* The same elements in another shape. One size in the `shape` of hp_reshape may be -1. */
HP_API hp_tensor hp_reshape(hp_ctx *c, hp_tensor x, const int64_t *shape, int64_t rank);
HP_API hp_tensor hp_flatten(hp_ctx *c, hp_tensor x, int64_t first, int64_t last);
HP_API hp_tensor hp_squeeze(hp_ctx *c, hp_tensor x, int64_t dimension);
HP_API hp_tensor hp_unsqueeze(hp_ctx *c, hp_tensor x, int64_t dimension);

/* Broadcasts `x` to `shape`, in which -1 keeps a size as it is. */
HP_API hp_tensor hp_expand(hp_ctx *c, hp_tensor x, const int64_t *shape, int64_t rank);

/* Dimension i of the result is dimension order[i] of `x`. A transpose exchanges two. */
HP_API hp_tensor hp_permute(hp_ctx *c, hp_tensor x, const int64_t *order, int64_t rank);
HP_API hp_tensor hp_transpose(hp_ctx *c, hp_tensor x, int64_t first, int64_t second);

/* Python's start:stop:step along a dimension. The step is positive; INT64_MAX stops at the end. */
HP_API hp_tensor hp_slice(hp_ctx *c, hp_tensor x, int64_t dimension, int64_t start, int64_t stop,
                          int64_t step);

/* One index of a dimension, which the result loses. */
HP_API hp_tensor hp_select(hp_ctx *c, hp_tensor x, int64_t dimension, int64_t index);

/* Cuts a dimension into `count` parts of the given sizes, or of equal size if `sizes` is NULL. */
HP_API hp_status hp_split(hp_ctx *c, hp_tensor x, int64_t dimension, const int64_t *sizes,
                          hp_tensor *parts, int64_t count);

/* ---- Copies ---- */

/* A row-major copy. */
HP_API hp_tensor hp_clone(hp_ctx *c, hp_tensor x);

/* Join tensors along a dimension that they have, or along a new one. */
HP_API hp_tensor hp_cat(hp_ctx *c, const hp_tensor *parts, int64_t count, int64_t dimension);
HP_API hp_tensor hp_stack(hp_ctx *c, const hp_tensor *parts, int64_t count, int64_t dimension);

/* Pads with `value`. `amounts` are pairs of before and after, from the last dimension back. A
 * negative one cuts. */
HP_API hp_tensor hp_pad(hp_ctx *c, hp_tensor x, const int64_t *amounts, int64_t count,
                        double value);

/* Reading and adding by index. Indices are integers from 0; one that is out of range is an
 * error. */
HP_API hp_tensor hp_index_select(hp_ctx *c, hp_tensor x, int64_t dimension, hp_tensor indices);
HP_API hp_tensor hp_gather(hp_ctx *c, hp_tensor x, int64_t dimension, hp_tensor indices);
HP_API hp_tensor hp_scatter_add(hp_ctx *c, hp_tensor x, int64_t dimension, hp_tensor indices,
                                hp_tensor source);

/* ---- Matrix multiplication, of floating tensors ---- */

/* Multiplies the last two dimensions, with those before them broadcast. Either operand may be a
 * vector. */
HP_API hp_tensor hp_matmul(hp_ctx *c, hp_tensor a, hp_tensor b);

/* x [..., in] times the transpose of weight [out, in], plus bias [out], which may be NULL. */
HP_API hp_tensor hp_linear(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias);
