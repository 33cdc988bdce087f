/* The passes of a sum. Each turns x [outer, length, inner] into out [outer, runs, inner], where a
 * run is so many neighbours along `length`, and `totals` counts the elements of `out`. */
#include "kernels/gpu/sum_types.h"

#define PASS_PARAMETERS \
    BUFFER(out), READ_ONLY(x), int64_t totals, int64_t runs, int64_t length, int64_t inner

/* The terms of one total. */
typedef struct run_terms {
    int64_t first; /* its offset in x */
    int count;
} run_terms;

DEVICE run_terms find_terms(int64_t total, int64_t runs, int64_t length, int64_t inner,
                            int run_length) {
    int64_t row = total / inner;
    int64_t skipped = row % runs * run_length;
    run_terms terms;
    terms.first = (row / runs * length + skipped) * inner + total % inner;
    terms.count = (int)min_i64(length - skipped, run_length);
    return terms;
}

/* A warp takes a run, with a thread for each lane. `inner` is 1. */
KERNEL(SUM_THREADS) sum_along_memory(PASS_PARAMETERS) {
    BIND(float, out);
    BIND(const float, x);
    SHARED float lanes[SUM_THREADS];
    int lane = thread_index() % SUM_RUN_LANES;
    int64_t total = ((int64_t)block_x() * SUM_THREADS + thread_index()) / SUM_RUN_LANES;
    float sum = 0;
    if (total < totals) {
        run_terms terms = find_terms(total, runs, length, 1, SUM_RUN_ALONG_MEMORY);
#pragma unroll 8
        for (int i = lane; i < terms.count; i += SUM_RUN_LANES)
            sum += x[terms.first + i];
    }
    lanes[thread_index()] = sum;
    sync_threads();
    if (lane != 0 || total >= totals)
        return;
    LOCAL float *own = lanes + thread_index();
    UNROLL
    for (int apart = SUM_RUN_LANES / 2; apart > 0; apart /= 2) {
        UNROLL
        for (int i = 0; i < apart; i++)
            own[i] += own[i + apart];
    }
    out[total] = own[0];
}

/* A thread takes a run, and its neighbours the neighbouring columns. */
KERNEL(SUM_THREADS) sum_across_rows(PASS_PARAMETERS) {
    BIND(float, out);
    BIND(const float, x);
    int64_t total = (int64_t)block_x() * SUM_THREADS + thread_index();
    if (total >= totals)
        return;
    run_terms terms = find_terms(total, runs, length, inner, SUM_RUN_ACROSS_ROWS);
    float sum = 0;
#pragma unroll 8
    for (int i = 0; i < terms.count; i++)
        sum += x[terms.first + i * inner];
    out[total] = sum;
}

/* Some levels of the pairwise sum of the runs' totals. None of those is -0, so adding +0 to an odd
 * one at the end moves it up unchanged. */
KERNEL(SUM_THREADS) sum_pairwise(PASS_PARAMETERS) {
    BIND(float, out);
    BIND(const float, x);
    int64_t total = (int64_t)block_x() * SUM_THREADS + thread_index();
    if (total >= totals)
        return;
    run_terms terms = find_terms(total, runs, length, inner, SUM_TREE);
    float tree[SUM_TREE];
    UNROLL
    for (int i = 0; i < SUM_TREE; i++)
        tree[i] = i < terms.count ? x[terms.first + i * inner] : 0;
    UNROLL
    for (int apart = 1; apart < SUM_TREE; apart *= 2) {
        UNROLL
        for (int i = 0; i < SUM_TREE; i += 2 * apart)
            tree[i] += tree[i + apart];
    }
    out[total] = tree[0];
}

/* The elements are unsigned here, so that overflow wraps. */
KERNEL(SUM_THREADS) sum_integers(PASS_PARAMETERS) {
    BIND(uint64_t, out);
    BIND(const uint64_t, x);
    int64_t total = (int64_t)block_x() * SUM_THREADS + thread_index();
    if (total >= totals)
        return;
    run_terms terms = find_terms(total, runs, length, inner, SUM_RUN_ACROSS_ROWS);
    uint64_t sum = 0;
    for (int i = 0; i < terms.count; i++)
        sum += x[terms.first + i * inner];
    out[total] = sum;
}
