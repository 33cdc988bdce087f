/* The reference RoPE. Its angles and its tables are float32, as those of `transformers` are. */
#include "kernels/nn/rope.h"
#include "kernels/float64/real.h"

void KERNEL(rope_table)(const void *arguments, piece part) {
    const rope_table *table = arguments;
    const rope_angles *a = &table->of;
    for (int64_t row = part.begin; row < part.end; row++) {
        float *cosines = table->rows + row * 2 * a->pairs;
        for (int64_t i = 0; i < a->pairs; i++) {
            double angle = (float)a->positions[row] * a->frequencies[i];
            cosines[i] = (float)(cos(angle) * a->factor);
            cosines[a->pairs + i] = (float)(sin(angle) * a->factor);
        }
    }
}

void KERNEL(rope)(const void *arguments, piece part) {
    const rope_arguments *a = arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        int64_t offsets[ROPE_OPERANDS];
        rope_find_row(a, row, offsets);
        const real *x = (const real *)a->x + offsets[ROPE_X];
        real *out = (real *)a->out + offsets[ROPE_OUT];
        for (int64_t i = 0; i < a->pairs; i++) {
            double cosine = a->cosines[offsets[ROPE_COSINES] + i];
            double sine = a->sines[offsets[ROPE_SINES] + i] * a->direction;
            out[i] = (real)(x[i] * cosine - x[a->pairs + i] * sine);
            out[a->pairs + i] = (real)(x[a->pairs + i] * cosine + x[i] * sine);
        }
        for (int64_t i = 2 * a->pairs; i < a->width; i++)
            out[i] = x[i];
    }
}
