/* OpenBLAS, which is loaded at the first float64 GEMM and shared by the contexts of a process. */
#pragma once

#include <cblas.h>

#include "hp/base.h"

/* Permission for some threads to be inside OpenBLAS at once. Each call takes a buffer from a table
 * of fixed size, and one call too many corrupts memory. */
typedef struct blas_permit {
    int threads;
    __typeof__(cblas_dgemm) *dgemm;
} blas_permit;

/* Gives a permit for 1 to `wanted` threads, and waits if other contexts hold all the buffers. It
 * also holds OpenBLAS to one thread a call. That count is process-wide, so call this before each
 * GEMM and no earlier: a program that uses only our collectives keeps its own. */
bool blas_acquire(hp_ctx *c, int wanted, blas_permit *out);

/* Returns a permit, once its threads have left OpenBLAS. */
void blas_release(const blas_permit *permit);
