/* The float32 GEMM of a single row, as for each token that a model generates. */
#pragma once

#include "kernels/family.h"
#include "kernels/math/gemm_tile.h"

/* Computes one row of a tile. It needs GEMM_PACKED_RIGHT floats of scratch. */
void KERNEL(gemv)(const gemm_tile_arguments *a, int64_t row, float *scratch);
