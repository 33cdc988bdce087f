/* The exact sum of squares, in integers, whose additions may therefore come in any order.
 *
 * Each thread has a fixed-point sum of its own in shared memory, where it can index the digits by a
 * float's exponent. The block then adds those sums, and adds the result to the total by atomics. */
#include "kernels/gpu/squares_types.h"

enum { FRACTION_BITS = 23, NOT_FINITE = 0xFF, DIGIT_BITS = 32, LOADS_IN_FLIGHT = 4 };

/* Adds the square of a float to the sum whose digits lie SQUARES_THREADS apart. Returns whether the
 * float is finite. */
DEVICE bool add_square(LOCAL uint64_t *digits, uint32_t bits) {
    uint32_t exponent = bits >> FRACTION_BITS & NOT_FINITE;
    if (exponent == 0 || exponent == NOT_FINITE)
        return exponent == 0;
    uint32_t significand = (bits & ((1U << FRACTION_BITS) - 1)) | 1U << FRACTION_BITS;
    uint64_t square = (uint64_t)significand * significand;
    uint32_t place = 2 * (exponent - 1);
    uint32_t shift = place % DIGIT_BITS;
    LOCAL uint64_t *low = digits + place / DIGIT_BITS * SQUARES_THREADS;
    low[0] += (uint32_t)square << shift;
    low[SQUARES_THREADS] += square >> (DIGIT_BITS - shift);
    return true;
}

/* Adds to an integer of 64 bits by atomics of 32, which are all that OpenCL 1.2 promises. */
DEVICE void add_atomically(GLOBAL uint32_t *halves, uint32_t term) {
    if (term != 0 && atomicAdd(halves, term) > UINT32_MAX - term)
        atomicAdd(halves + 1, 1U);
}

/* `total` is an exact_sum, whose count of elements that are not finite is its word number
 * `not_finite_word`. */
KERNEL(SQUARES_THREADS) squares(BUFFER(total), READ_ONLY(x), int64_t count, int not_finite_word) {
    BIND(uint32_t, total);
    BIND(const uint32_t, x);
    SHARED uint64_t digits[SQUARES_DIGITS * SQUARES_THREADS];
    LOCAL uint64_t *own = digits + thread_index();
    for (int digit = 0; digit < SQUARES_DIGITS; digit++)
        own[digit * SQUARES_THREADS] = 0;

    const int64_t apart = (int64_t)grid_x() * SQUARES_THREADS;
    uint32_t not_finite = 0;
    for (int64_t first = (int64_t)block_x() * SQUARES_THREADS + thread_index(); first < count;
         first += LOADS_IN_FLIGHT * apart) {
        uint32_t bits[LOADS_IN_FLIGHT];
        UNROLL
        for (int i = 0; i < LOADS_IN_FLIGHT; i++)
            bits[i] = first + i * apart < count ? x[first + i * apart] : 0;
        UNROLL
        for (int i = 0; i < LOADS_IN_FLIGHT; i++)
            not_finite += !add_square(own, bits[i]);
    }
    add_atomically(total + 2 * not_finite_word, not_finite);

    uint64_t carry = 0;
    for (int digit = 0; digit < SQUARES_DIGITS; digit++) {
        carry += own[digit * SQUARES_THREADS];
        own[digit * SQUARES_THREADS] = (uint32_t)carry;
        carry >>= DIGIT_BITS;
    }
    sync_threads();

    int digit = thread_index();
    if (digit >= SQUARES_DIGITS)
        return;
    uint64_t sum = 0;
    for (int i = 0; i < SQUARES_THREADS; i++) /* each thread begins in another bank */
        sum += digits[digit * SQUARES_THREADS + (digit + i) % SQUARES_THREADS];
    add_atomically(total + 2 * digit, (uint32_t)sum);
    add_atomically(total + 2 * (digit + 1), (uint32_t)(sum >> DIGIT_BITS));
}
