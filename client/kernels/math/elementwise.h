/* The loops of the elementwise ops. map_run applies one to strided or broadcast operands. */
#pragma once

#include "kernels/map.h"

/* Arithmetic. Integers wrap on overflow, as in PyTorch. */
extern const elementwise_loops add_loops, sub_loops, mul_loops, div_loops, neg_loops, pow_loops;

/* The absolute value and the parts of a complex number. The result has the input's dtype. */
extern const elementwise_loops abs_loops, conj_loops, imag_loops;

/* Comparisons and logic. They give 0 or 1 in the inputs' dtype. */
extern const elementwise_loops eq_loops, ne_loops, lt_loops, le_loops, gt_loops, ge_loops;
extern const elementwise_loops logical_and_loops, logical_or_loops, logical_not_loops;

/* Loops that pick one of their inputs. A NaN wins a maximum or a minimum, and of two equal inputs,
 * such as 0 and -0, the first does. */
extern const elementwise_loops where_loops, maximum_loops, minimum_loops;

/* The elementary functions. */
extern const elementwise_loops exp_loops, expm1_loops, log_loops, log1p_loops, sqrt_loops;
extern const elementwise_loops rsqrt_loops, sin_loops, cos_loops, tanh_loops, erf_loops;
extern const elementwise_loops sigmoid_loops;

/* The sign, and rounding to integers. */
extern const elementwise_loops sign_loops, floor_loops, ceil_loops, round_loops;

/* ReLU; and its backward, which gives the first input where the second is positive, or else 0. */
extern const elementwise_loops relu_loops, threshold_backward_loops;

/* Binary cross-entropy of a probability and a target. As in PyTorch, it clamps the logarithms. */
extern const elementwise_loops binary_cross_entropy_loops;
#define BINARY_CROSS_ENTROPY_LEAST_LOG (-100.0)

/* Turns a boolean attention mask into an additive one, in float32: 0, or minus infinity. */
extern const elementwise_loops additive_mask_loops;

/* The moving average x * y + z of a running statistic x, in float64. If y is 0 it gives z, even
 * for an x that is not finite. */
extern const elementwise_loops moving_average_loops;
