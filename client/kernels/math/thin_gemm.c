/* Launches the thin GEMMs. */
#include "kernels/math/thin_gemm.h"

#include "kernels/family.h"

enum { MULTIPLIES_PER_ELEMENT = 8 }; /* that take as long as one element of a simple loop */

void kernel_thin_gemm(hp_ctx *c, hp_dtype dtype, const thin_gemm_arguments *a) {
    int64_t multiplies =
        min_i64(a->rows, THIN_TILE_ROWS) * THIN_TILE_COLUMNS * max_i64(a->depth, 1);
    pool_for(c, kernels_for(c, dtype)->thin_gemm, a, thin_tile_count(a),
             pool_grain_for(multiplies / MULTIPLIES_PER_ELEMENT));
}

void kernel_row_dots(hp_ctx *c, hp_dtype dtype, const row_dots_arguments *a) {
    pool_for(c, kernels_for(c, dtype)->row_dots, a, a->rows,
             round_up(pool_grain_for(a->depth), THIN_TILE_ROWS));
}
