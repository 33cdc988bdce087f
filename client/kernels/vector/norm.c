/* The vector layer norm and RMS norm. The formula of backward is in float64/norm.c.
 *
 * A few rows go through each pass together. They stay in cache, so the passes cost one trip to
 * memory, and one row's sums and divisions overlap with the next one's. */
#include "kernels/nn/norm.h"
#include "kernels/vector/lane_sum.h"

enum { ROWS_TOGETHER = 4, COLUMN_VECTORS = 4 };
enum { MEAN, SCALE, MOMENTS };

VEC_INLINE vec load_or(const float *optional, int64_t index, int64_t count, float otherwise) {
    return optional ? vec_load(optional + index, count) : vec_of(otherwise);
}

VEC_INLINE const float *row_in(const norm_arguments *a, const void *matrix, int64_t row) {
    return (const float *)matrix + row * a->width;
}

VEC_INLINE float *moments_of(const norm_arguments *a, int64_t row) {
    return (float *)a->moments + MOMENTS * row;
}

/* From a row to the one that takes its place in the next few, in elements; or 0 if there is none. A
 * row's last pass fetches that one, since its first pass would only wait for it. */
VEC_INLINE int64_t distance_ahead(const norm_arguments *a, int64_t row) {
    return row + ROWS_TOGETHER < a->rows ? ROWS_TOGETHER * a->width : 0;
}

VEC_INLINE float variance_of(const float *x, int64_t width, float mean) {
    pairwise_sum total;
    pairwise_start(&total);
    for (int64_t first = 0; first < width; first += SUM_RUN) {
        lane_sum run = {0};
        FOR_EACH_VECTOR_OF_RUN (i, part, first, width) {
            int64_t left = width - i;
            vec deviation = vec_first(vec_load(x + i, left) - mean, left, 0);
            run.parts[part] = vec_fma(deviation, deviation, run.parts[part]);
        }
        pairwise_add(&total, lane_sum_total(run));
    }
    return pairwise_total(&total) / (float)width;
}

VEC_INLINE void normalize_row(const norm_arguments *a, int64_t row) {
    const float *x = row_in(a, a->x, row);
    float *out = (float *)a->out + row * a->width;
    float mean = moments_of(a, row)[MEAN];
    float scale = moments_of(a, row)[SCALE];
    int64_t ahead = distance_ahead(a, row);
    for (int64_t i = 0; i < a->width; i += LANES) {
        int64_t left = a->width - i;
        __builtin_prefetch(x + ahead + i);
        __builtin_prefetch(out + ahead + i);
        vec n = (vec_load(x + i, left) - mean) * scale;
        vec_store(out + i, vec_fma(n, load_or(a->weight, i, left, 1), load_or(a->bias, i, left, 0)),
                  left);
    }
}

void KERNEL(norm)(const void *arguments, piece part) {
    const norm_arguments a = *(const norm_arguments *)arguments;
    for (int64_t first = part.begin; first < part.end; first += ROWS_TOGETHER) {
        int64_t end = min_i64(first + ROWS_TOGETHER, part.end);
        for (int64_t row = first; row < end; row++)
            moments_of(&a, row)[MEAN] =
                a.centered ? vec_sum_of(row_in(&a, a.x, row), a.width) / (float)a.width : 0;
        for (int64_t row = first; row < end; row++) {
            float variance = variance_of(row_in(&a, a.x, row), a.width, moments_of(&a, row)[MEAN]);
            moments_of(&a, row)[SCALE] = 1 / sqrtf(variance + (float)a.epsilon);
        }
        for (int64_t row = first; row < end; row++)
            normalize_row(&a, row);
    }
}

/* ---- Backward. n is the normalized row, and g = grad * weight. ---- */

typedef struct row_means {
    float of_g;
    float of_gn;
} row_means;

VEC_INLINE row_means means_of_row(const norm_arguments *a, int64_t row) {
    const float *x = row_in(a, a->x, row);
    const float *grads = row_in(a, a->grad, row);
    float mean = moments_of(a, row)[MEAN];
    float scale = moments_of(a, row)[SCALE];
    pairwise_sum of_g;
    pairwise_sum of_gn;
    pairwise_start(&of_g);
    pairwise_start(&of_gn);
    for (int64_t first = 0; first < a->width; first += SUM_RUN) {
        lane_sum run_g = {0};
        lane_sum run_gn = {0};
        FOR_EACH_VECTOR_OF_RUN (i, part, first, a->width) {
            int64_t left = a->width - i;
            vec n = vec_first((vec_load(x + i, left) - mean) * scale, left, 0);
            vec g = vec_load(grads + i, left) * load_or(a->weight, i, left, 1);
            run_g.parts[part] += g;
            run_gn.parts[part] = vec_fma(g, n, run_gn.parts[part]);
        }
        pairwise_add(&of_g, lane_sum_total(run_g));
        pairwise_add(&of_gn, lane_sum_total(run_gn));
    }
    return (row_means){.of_g = a->centered ? pairwise_total(&of_g) / (float)a->width : 0,
                       .of_gn = pairwise_total(&of_gn) / (float)a->width};
}

VEC_INLINE void differentiate_row(const norm_arguments *a, int64_t row, row_means means) {
    const float *x = row_in(a, a->x, row);
    const float *grads = row_in(a, a->grad, row);
    float *out = (float *)a->out + row * a->width;
    float mean = moments_of(a, row)[MEAN];
    float scale = moments_of(a, row)[SCALE];
    int64_t ahead = distance_ahead(a, row);
    for (int64_t i = 0; i < a->width; i += LANES) {
        int64_t left = a->width - i;
        __builtin_prefetch(x + ahead + i);
        __builtin_prefetch(grads + ahead + i);
        __builtin_prefetch(out + ahead + i);
        vec n = (vec_load(x + i, left) - mean) * scale;
        vec g = vec_load(grads + i, left) * load_or(a->weight, i, left, 1);
        vec_store(out + i, vec_fma(n, vec_of(-means.of_gn), g - means.of_g) * scale, left);
    }
}

void KERNEL(norm_backward)(const void *arguments, piece part) {
    const norm_arguments a = *(const norm_arguments *)arguments;
    for (int64_t first = part.begin; first < part.end; first += ROWS_TOGETHER) {
        int64_t count = min_i64(ROWS_TOGETHER, part.end - first);
        row_means means[ROWS_TOGETHER];
        for (int64_t i = 0; i < count; i++)
            means[i] = means_of_row(&a, first + i);
        for (int64_t i = 0; i < count; i++)
            differentiate_row(&a, first + i, means[i]);
    }
}

/* Sums the columns of so many `vectors`, each of which has `count` of them. */
VEC_INLINE void sum_columns(const norm_arguments *a, interval rows, int64_t column, int64_t count,
                            int vectors) {
    vec weight_grads[COLUMN_VECTORS] = {0};
    vec bias_grads[COLUMN_VECTORS] = {0};
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *moments = moments_of(a, row);
#pragma GCC unroll COLUMN_VECTORS
        for (int v = 0; v < vectors; v++) {
            vec x = vec_load(row_in(a, a->x, row) + column + v * LANES, count);
            vec grad = vec_load(row_in(a, a->grad, row) + column + v * LANES, count);
            weight_grads[v] = vec_fma(grad, (x - moments[MEAN]) * moments[SCALE], weight_grads[v]);
            bias_grads[v] += grad;
        }
    }
    int64_t at = rows.begin / NORM_TILE_ROWS * a->width + column;
#pragma GCC unroll COLUMN_VECTORS
    for (int v = 0; v < vectors; v++) {
        if (a->weight_partials)
            vec_store((float *)a->weight_partials + at + v * LANES, weight_grads[v], count);
        if (a->bias_partials)
            vec_store((float *)a->bias_partials + at + v * LANES, bias_grads[v], count);
    }
}

void KERNEL(norm_weight_grads)(const void *arguments, piece part) {
    const norm_arguments a = *(const norm_arguments *)arguments;
    for (int64_t number = part.begin; number < part.end; number++) {
        interval rows = norm_tile_rows(&a, number);
        interval columns = norm_tile_columns(&a, number);
        int64_t column = columns.begin;
        for (; column + COLUMN_VECTORS * LANES <= columns.end; column += COLUMN_VECTORS * LANES)
            sum_columns(&a, rows, column, LANES, COLUMN_VECTORS);
        for (; column < columns.end; column += LANES)
            sum_columns(&a, rows, column, columns.end - column, 1);
    }
}
