/* The vector RoPE. Its products are not fused, so it has the bits of the formula in other ops. */
#include "kernels/nn/rope.h"
#include "kernels/vector/trigonometry.h"

void KERNEL(rope_table)(const void *arguments, piece part) {
    const rope_table *table = arguments;
    const rope_angles a = table->of;
    for (int64_t row = part.begin; row < part.end; row++) {
        float *cosines = table->rows + row * 2 * a.pairs;
        for (int64_t i = 0; i < a.pairs; i += LANES) {
            int64_t left = a.pairs - i;
            vec sine;
            vec cosine;
            vec_sincos(vec_load(a.frequencies + i, left) * (float)a.positions[row], &sine, &cosine);
            vec_store(cosines + i, cosine * a.factor, left);
            vec_store(cosines + a.pairs + i, sine * a.factor, left);
        }
    }
}

VEC_INLINE void rotate_row(const rope_arguments *a, const int64_t offsets[ROPE_OPERANDS]) {
    const float *x = (const float *)a->x + offsets[ROPE_X];
    float *out = (float *)a->out + offsets[ROPE_OUT];
    for (int64_t i = 0; i < a->pairs; i += LANES) {
        int64_t left = a->pairs - i;
        vec first = vec_load(x + i, left);
        vec second = vec_load(x + a->pairs + i, left);
        vec cosine = vec_load(a->cosines + offsets[ROPE_COSINES] + i, left);
        vec sine = vec_load(a->sines + offsets[ROPE_SINES] + i, left) * a->direction;
        vec_store(out + i, first * cosine - second * sine, left);
        vec_store(out + a->pairs + i, second * cosine + first * sine, left);
    }
    for (int64_t i = 2 * a->pairs; i < a->width; i += LANES)
        vec_store(out + i, vec_load(x + i, a->width - i), a->width - i);
}

void KERNEL(rope)(const void *arguments, piece part) {
    const rope_arguments a = *(const rope_arguments *)arguments;
    const rope_dimension inner = a.dimensions[a.rank - 1];
    for (int64_t row = part.begin; row < part.end;) {
        int64_t offsets[ROPE_OPERANDS];
        rope_find_row(&a, row, offsets);
        for (int64_t end = min_i64(round_up(row + 1, inner.size), part.end); row < end; row++) {
            rotate_row(&a, offsets);
            for (int i = 0; i < ROPE_OPERANDS; i++)
                offsets[i] += inner.strides[i];
        }
    }
}
