/* Intervals of indices, and bands of a matrix such as a causal mask or a sliding window leaves. */
#pragma once

#include "common/macros.h"

/* The indices from `begin` up to `end`. It is empty unless begin < end. */
typedef struct interval {
    int64_t begin;
    int64_t end;
} interval;

static inline interval interval_up_to(int64_t end) {
    return (interval){.begin = 0, .end = end};
}

static inline int64_t interval_length(interval self) {
    return max_i64(self.end - self.begin, 0);
}

static inline interval interval_overlap(interval a, interval b) {
    return (interval){.begin = max_i64(a.begin, b.begin), .end = min_i64(a.end, b.end)};
}

/* The part of `whole` that lies among the `count` indices from `first` on. */
static inline interval interval_part(interval whole, int64_t first, int64_t count) {
    return interval_overlap(whole, (interval){.begin = first, .end = first + count});
}

/* Row i has the columns from i + low up to i + high. */
typedef struct band {
    int64_t low;
    int64_t high;
} band;

/* A band that holds all of any matrix. */
static inline band band_of_all(void) {
    const int64_t far = (int64_t)1 << 48;
    return (band){.low = -far, .high = far};
}

static inline band band_transposed(band self) {
    return (band){.low = 1 - self.high, .high = 1 - self.low};
}

/* The band in the submatrix that begins at this row and column. */
static inline band band_from(band self, int64_t row, int64_t column) {
    return (band){.low = self.low + row - column, .high = self.high + row - column};
}

/* Those of the `columns` that any of the `rows` has, and those that all of them have. */
static inline interval band_columns_of_any(band self, interval rows, interval columns) {
    return interval_overlap(
        columns, (interval){.begin = rows.begin + self.low, .end = rows.end - 1 + self.high});
}

static inline interval band_columns_of_all(band self, interval rows, interval columns) {
    return interval_overlap(
        columns, (interval){.begin = rows.end - 1 + self.low, .end = rows.begin + self.high});
}
