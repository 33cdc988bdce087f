/* Loads cuBLAS, and puts our row-major products in its column-major terms. */
#include "device/cuda/cublas.h"

static gpu_status check(const cublas *self, cublasStatus_t status, const char *action,
                        failure *why) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return GPU_OK;
    failure_format(why, "cuBLAS cannot %s: %s", action, self->cublasGetStatusString(status));
    switch (status) {
    case CUBLAS_STATUS_ALLOC_FAILED:
        return GPU_OUT_OF_MEMORY;
    case CUBLAS_STATUS_ARCH_MISMATCH:
    case CUBLAS_STATUS_INVALID_VALUE:
    case CUBLAS_STATUS_NOT_SUPPORTED:
        return GPU_REFUSED;
    default:
        return GPU_LOST;
    }
}

static bool load(cublas *out, int newest_major, failure *why) {
    toolkit_lookup from = {0};
    for (int major = newest_major; !from.library && major >= TOOLKIT_OLDEST_MAJOR; major--)
        from.library = toolkit_open(phrase_format("libcublas.so.%d", major).text);
    if (!from.library)
        return FAIL(why,
                    "fast math needs cuBLAS, and no libcublas.so.%d was found; install the CUDA "
                    "toolkit or PyTorch for CUDA %d, or set CUDA_HOME to its folder",
                    newest_major, newest_major);
    *out = (cublas){CUBLAS_FUNCTIONS(TOOLKIT_FIND)};
    return !from.missing || FAIL(why, "cuBLAS lacks %s; install it again", from.missing);
}

gpu_status cublas_open(cublas *out, int newest_major, CUstream stream, failure *why) {
    if (!load(out, newest_major, why))
        return GPU_REFUSED;
    cublasHandle_t handle;
    cublasStatus_t status = out->cublasCreate_v2(&handle);
    if (status == CUBLAS_STATUS_SUCCESS) {
        out->handle = handle;
        status = out->cublasSetStream_v2(handle, stream);
    }
    if (status != CUBLAS_STATUS_SUCCESS)
        cublas_close(out);
    return check(out, status, "start", why);
}

void cublas_close(cublas *self) {
    if (self->handle)
        self->cublasDestroy_v2(self->handle);
    self->handle = NULL;
}

static cublasOperation_t operation_of(const gpu_matrix *m) {
    return m->is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/* cuBLAS reads a row-major matrix as its transpose, so it gets out' = b' a'. */
gpu_status cublas_multiply(const cublas *self, const gpu_product *p, failure *why) {
    const gpu_matrix *first = &p->b;
    const gpu_matrix *second = &p->a;
    float alpha = 1;
    float beta = p->accumulates ? 1 : 0;
    cublasStatus_t status;
    if (p->batches == 1)
        status =
            self->cublasGemmEx(self->handle, operation_of(first), operation_of(second), p->columns,
                               p->rows, p->depth, &alpha, first->data, CUDA_R_16BF, first->stride,
                               second->data, CUDA_R_16BF, second->stride, &beta, p->out, CUDA_R_32F,
                               p->out_stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    else
        status = self->cublasGemmStridedBatchedEx(
            self->handle, operation_of(first), operation_of(second), p->columns, p->rows, p->depth,
            &alpha, first->data, CUDA_R_16BF, first->stride, first->batch_stride, second->data,
            CUDA_R_16BF, second->stride, second->batch_stride, &beta, p->out, CUDA_R_32F,
            p->out_stride, (long long)p->rows * p->out_stride, p->batches, CUBLAS_COMPUTE_32F,
            CUBLAS_GEMM_DEFAULT);
    return check(self, status, "multiply", why);
}
