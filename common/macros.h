/* Small helpers that C lacks. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index, first_argument) \
    __attribute__((format(printf, format_index, first_argument)))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Divides and rounds up, for a count that is not negative and a positive divisor. */
static inline int64_t divide_up(int64_t count, int64_t divisor) {
    return count / divisor + (count % divisor != 0);
}

static inline int64_t round_up(int64_t count, int64_t multiple) {
    return divide_up(count, multiple) * multiple;
}
