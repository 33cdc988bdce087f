/* OpenBLAS, as this process has it. */
#pragma once

#include <cblas.h>

#include "hp/base.h"

typedef __typeof__(cblas_sgemm) blas_sgemm;
typedef __typeof__(cblas_dgemm) blas_dgemm;

/* Holds it to one thread, and gives the context its `sgemm` and `dgemm`. Call it before each
 * product and no earlier, because the thread count is process-wide: a program that uses only our
 * collectives keeps its own. */
bool blas_prepare(hp_ctx *c);
