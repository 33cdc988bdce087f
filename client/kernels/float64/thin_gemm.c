/* The reference thin GEMMs, an element at a time. */
#include "kernels/math/thin_gemm.h"
#include "kernels/float64/real.h"

static real element_at(const thin_gemm_arguments *a, int64_t row, int64_t column) {
    const real *left = (const real *)a->a + row * a->a_row_stride;
    const real *right = (const real *)a->b + column;
    double sum = a->bias ? ((const real *)a->bias)[column] : 0;
    for (int64_t step = 0; step < a->depth; step++)
        sum += (double)left[step * a->a_depth_stride] * right[step * a->columns];
    return (real)sum;
}

void KERNEL(thin_gemm)(const void *arguments, piece part) {
    const thin_gemm_arguments *a = arguments;
    for (int64_t item = part.begin; item < part.end; item++) {
        thin_tile own = thin_tile_at(a, item);
        for (int64_t row = own.first_row; row < own.end_row; row++)
            for (int64_t column = own.first_column; column < own.end_column; column++)
                ((real *)a->out)[row * a->columns + column] = element_at(a, row, column);
    }
}

void KERNEL(row_dots)(const void *arguments, piece part) {
    const row_dots_arguments *a = arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        for (int64_t column = 0; column < a->columns; column++) {
            const real *left = (const real *)a->a + row * a->depth;
            const real *right = (const real *)a->b + column * a->depth;
            double sum = 0;
            for (int64_t step = 0; step < a->depth; step++)
                sum += (double)left[step] * right[step];
            ((real *)a->out)[row * a->columns + column] = (real)(a->scale * sum);
        }
    }
}
