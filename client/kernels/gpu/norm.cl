/* Layer norm and RMS norm. A warp takes a row, whose later readings come from the cache. The
 * formula of backward is in float64/norm.c. */
#include "kernels/gpu/norm_types.h"
#include "kernels/gpu/row_sum.cl"

enum { MEAN, SCALE, MOMENTS };

/* RMS norm goes through the barriers of an empty sum, so that none is conditional. */
KERNEL(ROW_THREADS)
norm_forward(READ_ONLY(x), READ_ONLY(weight), READ_ONLY(bias), BUFFER(out), BUFFER(moments),
             int64_t rows, int64_t width, float epsilon, int centered) {
    BIND(const float, x);
    BIND(const float, weight);
    BIND(const float, bias);
    BIND(float, out);
    BIND(float, moments);
    SHARED row_lanes lanes;
    int64_t row = row_to_read(rows);
    x += row * width;
    out += row * width;

    row_sum sum = row_sum_over(centered ? width : 0);
    do {
        FOR_EACH_TERM (i, sum)
            sum.lane += x[i];
    } while (row_sum_end_run(&sum, &lanes));
    float mean = centered ? sum.total / (float)width : 0;

    row_sum squares = row_sum_over(width);
    do {
        FOR_EACH_TERM (i, squares)
            squares.lane = fmaf(x[i] - mean, x[i] - mean, squares.lane);
    } while (row_sum_end_run(&squares, &lanes));
    float scale = 1 / sqrtf(squares.total / (float)width + epsilon);

    if (!has_own_row(rows))
        return;
    FOR_EACH_OF_LANE (i, width)
        out[i] = fmaf((x[i] - mean) * scale, weight ? weight[i] : 1, bias ? bias[i] : 0);
    if (lane_index() == 0) {
        moments[MOMENTS * row + MEAN] = mean;
        moments[MOMENTS * row + SCALE] = scale;
    }
}

/* The gradient of x. n is the normalized row, and g = grad * weight. */
KERNEL(ROW_THREADS)
norm_backward(READ_ONLY(x), READ_ONLY(weight), READ_ONLY(moments), READ_ONLY(grad), BUFFER(out),
              int64_t rows, int64_t width, int centered) {
    BIND(const float, x);
    BIND(const float, weight);
    BIND(const float, moments);
    BIND(const float, grad);
    BIND(float, out);
    SHARED row_lanes g_lanes;
    SHARED row_lanes gn_lanes;
    int64_t row = row_to_read(rows);
    x += row * width;
    grad += row * width;
    out += row * width;
    float mean = moments[MOMENTS * row + MEAN];
    float scale = moments[MOMENTS * row + SCALE];

    row_sum of_g = row_sum_over(width);
    row_sum of_gn = row_sum_over(width);
    do {
        FOR_EACH_TERM (i, of_g) {
            float g = grad[i] * (weight ? weight[i] : 1);
            of_g.lane += g;
            of_gn.lane = fmaf(g, (x[i] - mean) * scale, of_gn.lane);
        }
        row_sum_end_run(&of_g, &g_lanes);
    } while (row_sum_end_run(&of_gn, &gn_lanes));
    float mean_of_g = centered ? of_g.total / (float)width : 0;
    float mean_of_gn = of_gn.total / (float)width;

    if (!has_own_row(rows))
        return;
    FOR_EACH_OF_LANE (i, width) {
        float g = grad[i] * (weight ? weight[i] : 1);
        out[i] = fmaf((x[i] - mean) * scale, -mean_of_gn, g - mean_of_g) * scale;
    }
}

/* The partial sums of the gradients of the weight and the bias, either of which may be NULL. The
 * blocks across the width count fastest. */
KERNEL(NORM_PARTIAL_THREADS)
norm_weight_grads(READ_ONLY(x), READ_ONLY(moments), READ_ONLY(grad), BUFFER(weight_partials),
                  BUFFER(bias_partials), int64_t rows, int64_t width, int blocks_across) {
    BIND(const float, x);
    BIND(const float, moments);
    BIND(const float, grad);
    BIND(float, weight_partials);
    BIND(float, bias_partials);
    int64_t partial = block_x() / blocks_across;
    int64_t column = (int64_t)(block_x() % blocks_across) * NORM_PARTIAL_THREADS + thread_index();
    if (column >= width)
        return;
    float weight_grad = 0;
    float bias_grad = 0;
    int64_t end = min_i64((partial + 1) * NORM_PARTIAL_ROWS, rows);
    for (int64_t row = partial * NORM_PARTIAL_ROWS; row < end; row++) {
        int64_t at = row * width + column;
        float n = (x[at] - moments[MOMENTS * row + MEAN]) * moments[MOMENTS * row + SCALE];
        weight_grad = fmaf(grad[at], n, weight_grad);
        bias_grad += grad[at];
    }
    if (weight_partials)
        weight_partials[partial * width + column] = weight_grad;
    if (bias_partials)
        bias_partials[partial * width + column] = bias_grad;
}
