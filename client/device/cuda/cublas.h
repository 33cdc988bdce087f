/* Multiplies bfloat16 matrices on the tensor cores, with cuBLAS. The device's context must be
 * current in every call. */
#pragma once

#include "device/cuda/abi.h"
#include "device/cuda/toolkit.h"
#include "device/driver.h"

#define CUBLAS_FUNCTIONS(X)       \
    X(cublasCreate_v2)            \
    X(cublasDestroy_v2)           \
    X(cublasGemmEx)               \
    X(cublasGemmStridedBatchedEx) \
    X(cublasGetStatusString)      \
    X(cublasSetStream_v2)

/* All zeros is one that is not open. */
typedef struct cublas {
    CUBLAS_FUNCTIONS(TOOLKIT_FIELD)
    cublasHandle_t handle;
} cublas;

/* Loads the newest cuBLAS that is not of a later CUDA than `newest_major`, to work on `stream`. */
gpu_status cublas_open(cublas *out, int newest_major, CUstream stream, failure *why);

/* Does nothing to one that is not open. */
void cublas_close(cublas *self);

/* Queues the product. */
gpu_status cublas_multiply(const cublas *self, const gpu_product *p, failure *why);
