/* The loop of RoPE, a row at a time. */
#include "kernels/nn/rope.h"

#include "runtime/pool.h"

static void rotate_rows(const void *arguments, piece part) {
    const rope_arguments a = *(const rope_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const float *x = a.x.data;
        const float *cosines = a.cosines.data;
        const float *sines = a.sines.data;
        float *out = a.out.data;
        for (int64_t dimension = a.rank - 1, rest = row; rest > 0; rest /= a.sizes[dimension--]) {
            int64_t index = rest % a.sizes[dimension];
            x += index * a.x.strides[dimension];
            cosines += index * a.cosines.strides[dimension];
            sines += index * a.sines.strides[dimension];
            out += index * a.out.strides[dimension];
        }
#pragma omp simd
        for (int64_t i = 0; i < a.pairs; i++) {
            float first = x[i];
            float second = x[a.pairs + i];
            float sine = a.direction * sines[i];
            out[i] = first * cosines[i] - second * sine;
            out[a.pairs + i] = second * cosines[i] + first * sine;
        }
    }
}

void kernel_rope(hp_ctx *c, const rope_arguments *a) {
    int64_t rows = 1;
    for (int dimension = 0; dimension < a->rank; dimension++)
        rows *= a->sizes[dimension];
    pool_for(c, rotate_rows, a, rows, pool_grain_for(2 * a->pairs));
}
