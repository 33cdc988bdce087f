/* The scalars of the activations and the optimizers, rounded to float32 as CPU and GPU kernels take
 * them. GPU kernels include this header, so it has no other. */
#pragma once

/* For x * sigmoid(u): the coefficients of -u / ln(2), and of u's derivative. */
typedef struct activation_factors {
    float linear;
    float cubic;
    float slope_constant;
    float slope_square;
} activation_factors;

/* In float32, smaller magnitudes become zero. A state that only decays would end among the
 * subnormals, which some CPUs take a hundred times as long for, as would the square of a tiny
 * gradient. The bounds leave room for the factors that these values meet. */
#define ADAMW_LEAST_GRADIENT 0x1p-55F /* after scaling */
#define ADAMW_LEAST_MOMENT 0x1p-120F
#define SGD_LEAST_MOMENTUM 0x1p-100F

/* The fields that adamw_arguments has too are explained there. */
typedef struct adamw_factors {
    float least_gradient; /* before scaling */
    float grad_scale;
    float decay;
    float beta1;
    float one_minus_beta1;
    float beta2;
    float one_minus_beta2;
    float step_size;
    float root_correction;
    float epsilon;
} adamw_factors;
