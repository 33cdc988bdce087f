/* softmax and log_softmax. A warp takes a row. */
#include "kernels/gpu/row_sum.cl"
#include "kernels/vector/functions.h"

/* NaNs aside, and never minus zero. */
DEVICE float largest_of_row(LOCAL row_lanes *lanes, const GLOBAL float *x, int64_t width) {
    LOCAL float *of_lanes = lanes->of_row[row_in_block()];
    float largest = -INFINITY;
    FOR_EACH_OF_LANE (i, width)
        largest = vec_max(largest, x[i]);
    of_lanes[lane_index()] = largest;
    sync_threads();
    for (int lane = 0; lane < ROW_LANES; lane++)
        largest = vec_max(largest, of_lanes[lane]);
    sync_threads();
    return largest + 0;
}

KERNEL(ROW_THREADS)
softmax(READ_ONLY(x), BUFFER(out), int64_t rows, int64_t width, int takes_log) {
    BIND(const float, x);
    BIND(float, out);
    SHARED row_lanes lanes;
    x += row_to_read(rows) * width;
    out += row_to_read(rows) * width;

    float largest = largest_of_row(&lanes, x, width);
    row_sum sum = row_sum_over(width);
    do {
        FOR_EACH_TERM (i, sum)
            sum.lane += vec_exp(x[i] - largest);
    } while (row_sum_end_run(&sum, &lanes));

    if (!has_own_row(rows))
        return;
    float log_total = vec_log(sum.total);
    FOR_EACH_OF_LANE (i, width) {
        float shifted = x[i] - largest;
        out[i] = takes_log ? shifted - log_total : vec_exp(shifted) / sum.total;
    }
}
