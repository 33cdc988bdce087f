/* Sums along memory, in the order of docs/arithmetic.md, for kernels in which a warp takes a row.
 * All of a block's threads go through a sum together, and each gets its row's total.
 *
 *     row_sum sum = row_sum_over(width);
 *     do {
 *         FOR_EACH_TERM (i, sum)
 *             sum.lane += x[i];
 *     } while (row_sum_end_run(&sum, &lanes));
 */
#pragma once

#include "kernels/gpu/row_sum_types.h"

enum { ROW_RUN = 64 * ROW_LANES };

/* The shared memory of one sum at a time. */
typedef struct ALIGNED(16) row_lanes {
    float of_row[ROWS_PER_BLOCK][ROW_LANES];
    float pending[ROWS_PER_BLOCK][32]; /* where bit k of the count of runs is set, 2^k of them */
} row_lanes;

DEVICE int lane_index(void) {
    return thread_index() % ROW_LANES;
}

DEVICE int row_in_block(void) {
    return thread_index() / ROW_LANES;
}

DEVICE bool has_own_row(int64_t rows) {
    return (int64_t)block_x() * ROWS_PER_BLOCK + row_in_block() < rows;
}

/* A warp past the last row has to reach the barriers too. It reads the last, and writes nothing. */
DEVICE int64_t row_to_read(int64_t rows) {
    return min_i64((int64_t)block_x() * ROWS_PER_BLOCK + row_in_block(), rows - 1);
}

/* Runs the next statement for this lane's elements of a row. */
#define FOR_EACH_OF_LANE(i, width) for (int64_t i = lane_index(); i < (width); i += ROW_LANES)

typedef struct row_sum {
    float lane;  /* this thread's part of the run at hand */
    float total; /* of the runs that have ended */
    uint32_t ended_runs;
    int64_t width;
} row_sum;

DEVICE row_sum row_sum_over(int64_t width) {
    row_sum sum = {0, 0, 0, width};
    return sum;
}

DEVICE int64_t row_sum_run_start(row_sum sum) {
    return (int64_t)sum.ended_runs * ROW_RUN;
}

/* Runs the next statement for this lane's terms of the run at hand. */
#define FOR_EACH_TERM(i, sum)                                                      \
    for (int64_t i = row_sum_run_start(sum) + lane_index(),                        \
                 i##_end = min_i64(row_sum_run_start(sum) + ROW_RUN, (sum).width); \
         i < i##_end; i += ROW_LANES)

DEVICE float4 add_quads(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

/* Adds lane j + 16 to lane j, then lane j + 8, and so on down to lane 0. */
DEVICE float add_lanes(const LOCAL float *lanes) {
    const LOCAL float4 *q = (const LOCAL float4 *)lanes;
    float4 last = add_quads(add_quads(add_quads(q[0], q[4]), add_quads(q[2], q[6])),
                            add_quads(add_quads(q[1], q[5]), add_quads(q[3], q[7])));
    return (last.x + last.z) + (last.y + last.w);
}

/* Adds the run to the earlier ones, pairwise. Returns whether another follows. */
DEVICE bool row_sum_end_run(row_sum *sum, LOCAL row_lanes *lanes) {
    lanes->of_row[row_in_block()][lane_index()] = sum->lane;
    sync_threads();
    LOCAL float *pending = lanes->pending[row_in_block()];
    float total = add_lanes(lanes->of_row[row_in_block()]);
    uint32_t earlier = sum->ended_runs++;
    int level = 0;
    NO_UNROLL for (; earlier & 1; earlier >>= 1) {
        total += pending[level++];
    }
    if (lane_index() == 0)
        pending[level] = total;
    NO_UNROLL for (; earlier != 0; earlier >>= 1, level++) {
        if (earlier & 1)
            total += pending[level];
    }
    sync_threads();
    sum->lane = 0;
    sum->total = total + 0;
    return row_sum_run_start(*sum) < sum->width;
}
