/* The GEMM of HP_MATH_FAST: it rounds both operands to bfloat16, and gives them to the driver's
 * library for the tensor cores. That sums in float32, in an order of its own. */
#pragma once

#include "device/gpu.h"
#include "kernels/math/gemm.h"

/* Whether the product is one for fast_gemm: the context asks for fast math, the GPU has it,
 * its op is in mixed precision, and it is large enough to gain. */
bool fast_gemm_applies(const hp_ctx *c, const gpu *g, const gemm_arguments *p);

/* The bytes of the rounded copies that fast_gemm makes. */
int64_t fast_gemm_scratch_bytes(const gemm_arguments *p);

/* Multiplies without the low-rank term. */
bool fast_gemm(hp_ctx *c, const gemm_arguments *p);
