/* The rotary position embedding (RoPE). Its products are not fused, so it has the bits of the
 * formula in other ops. */
#include "kernels/gpu/rope_types.h"
#include "kernels/vector/trigonometry.h"

/* table [length, 2, pairs]: a row's cosines, then its sines. A thread takes an angle. */
KERNEL(ROPE_THREADS)
rope_table(READ_ONLY(positions), READ_ONLY(frequencies), BUFFER(table), int64_t length,
           int64_t pairs, float factor) {
    BIND(const int64_t, positions);
    BIND(const float, frequencies);
    BIND(float, table);
    int64_t angle = (int64_t)block_x() * ROPE_THREADS + thread_index();
    int64_t row = angle / pairs;
    int64_t i = angle % pairs;
    if (row >= length)
        return;
    float sine;
    float cosine;
    vec_sincos(frequencies[i] * (float)positions[row], &sine, &cosine);
    table[row * 2 * pairs + i] = cosine * factor;
    table[row * 2 * pairs + pairs + i] = sine * factor;
}

KERNEL(ROPE_THREADS)
rope(READ_ONLY(x), READ_ONLY(cosines), READ_ONLY(sines), BUFFER(out), rope_rows rows, int64_t width,
     int64_t pairs, float direction) {
    BIND(const float, x);
    BIND(const float, cosines);
    BIND(const float, sines);
    BIND(float, out);
    int64_t row = ((int64_t)block_x() * ROPE_THREADS + thread_index()) / ROPE_ROW_THREADS;
    if (row >= rows.count)
        return;
    for (int dimension = (int)rows.rank - 1; dimension >= 0; dimension--) {
        int64_t index = row % rows.sizes[dimension];
        row /= rows.sizes[dimension];
        x += index * rows.strides[dimension].x;
        cosines += index * rows.strides[dimension].cosines;
        sines += index * rows.strides[dimension].sines;
        out += index * rows.strides[dimension].out;
    }
    int lane = thread_index() % ROPE_ROW_THREADS;
    for (int64_t i = lane; i < pairs; i += ROPE_ROW_THREADS) {
        float first = x[i];
        float second = x[pairs + i];
        float cosine = cosines[i];
        float sine = sines[i] * direction;
        out[i] = first * cosine - second * sine;
        out[pairs + i] = second * cosine + first * sine;
    }
    for (int64_t i = 2 * pairs + lane; i < width; i += ROPE_ROW_THREADS)
        out[i] = x[i];
}
