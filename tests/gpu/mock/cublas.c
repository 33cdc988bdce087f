/* The mock's cuBLAS: the column-major product as its manual defines it, summed in double. */
#include <stdlib.h>

#include "common/half.h"
#include "common/macros.h"
#include "mock.h"

struct cublasContext {
    CUstream stream;
};

/* A column-major matrix as it is stored. */
typedef struct mock_matrix {
    const void *data;
    bool is_transposed;
    int64_t leading;
    int64_t batch_stride;
} mock_matrix;

typedef struct mock_product {
    mock_matrix a;
    mock_matrix b;
    mock_matrix c;
    int m;
    int n;
    int k;
    int batches;
    float alpha;
    float beta;
} mock_product;

const char *cublasGetStatusString(cublasStatus_t status) {
    (void)status;
    return "the mock's error";
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    MOCK_ENTER();
    *handle = calloc(1, sizeof **handle);
    mock_count_objects(1);
    return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    MOCK_ENTER();
    free(handle);
    mock_count_objects(-1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, CUstream stream) {
    MOCK_ENTER();
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

/* The place of an element of op(m). */
static int64_t index_of(const mock_matrix *m, int batch, int row, int column) {
    return batch * m->batch_stride +
           (m->is_transposed ? row * m->leading + column : column * m->leading + row);
}

static double read_bfloat16(const mock_matrix *m, int batch, int row, int column) {
    return bfloat16_to_float(((const uint16_t *)m->data)[index_of(m, batch, row, column)]);
}

/* With a beta of 0, C is not read. */
static void compute_element(const mock_product *p, int batch, int row, int column) {
    double sum = 0;
    for (int step = 0; step < p->k; step++)
        sum += read_bfloat16(&p->a, batch, row, step) * read_bfloat16(&p->b, batch, step, column);
    float *c = (float *)p->c.data + index_of(&p->c, batch, row, column);
    *c = (float)(p->alpha * sum + (p->beta != 0 ? p->beta * *c : 0));
}

static void run_product(const void *arguments) {
    const mock_product *p = arguments;
    for (int batch = 0; batch < p->batches; batch++) {
        for (int column = 0; column < p->n; column++) {
            for (int row = 0; row < p->m; row++)
                compute_element(p, batch, row, column);
        }
    }
}

/* `rows` and `columns` are those of op(m). */
static void check_matrix(const mock_matrix *m, int rows, int columns, int batches, size_t size) {
    REQUIRE(m->leading >= (m->is_transposed ? columns : rows), "a leading dimension is too small");
    size_t count = (size_t)index_of(m, batches - 1, rows - 1, columns - 1) + 1;
    REQUIRE(mock_is_on_device(m->data, count * size), "a matrix must be on the device");
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
    int n, int k, const void *alpha, const void *a, cudaDataType a_type, int lda,
    long long a_stride, const void *b, cudaDataType b_type, int ldb, long long b_stride,
    const void *beta, void *c, cudaDataType c_type, int ldc, long long c_stride, int batches,
    cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) {
    MOCK_ENTER();
    REQUIRE(a_type == CUDA_R_16BF && b_type == CUDA_R_16BF && c_type == CUDA_R_32F &&
                compute_type == CUBLAS_COMPUTE_32F && algorithm == CUBLAS_GEMM_DEFAULT,
            "the mock takes bfloat16, and gives float32");
    REQUIRE(m > 0 && n > 0 && k > 0 && batches > 0, "the product must not be empty");
    REQUIRE(((uintptr_t)a | (uintptr_t)b) % 16 == 0 && (lda | ldb | a_stride | b_stride) % 8 == 0,
            "the operands' rows must be aligned to 16 bytes, for the fastest kernels");
    mock_product p = {
        .a = {.data = a, .is_transposed = a_operation, .leading = lda, .batch_stride = a_stride},
        .b = {.data = b, .is_transposed = b_operation, .leading = ldb, .batch_stride = b_stride},
        .c = {.data = c, .leading = ldc, .batch_stride = c_stride},
        .m = m,
        .n = n,
        .k = k,
        .batches = batches,
        .alpha = *(const float *)alpha,
        .beta = *(const float *)beta};
    check_matrix(&p.a, m, k, batches, sizeof(uint16_t));
    check_matrix(&p.b, k, n, batches, sizeof(uint16_t));
    check_matrix(&p.c, m, n, batches, sizeof(float));
    mock_enqueue(handle->stream, run_product, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type,
                                      lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1,
                                      compute_type, algorithm);
}
