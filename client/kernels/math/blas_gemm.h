/* The float64 GEMM, which OpenBLAS computes. */
#pragma once

#include "kernels/math/gemm.h"

/* As kernel_gemm, for a result that is not empty. */
bool blas_gemm(hp_ctx *c, const gemm_arguments *p);
