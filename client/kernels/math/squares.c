/* Launches the sum of squares. Each piece gets a sum of its own, and those are added digit by
 * digit. */
#include "kernels/math/squares.h"

#include <math.h>

#include "kernels/family.h"

typedef struct squares_launch {
    pool_task *kernel;
    const void *values;
    exact_sum *total;
} squares_launch;

static void add_piece(const void *arguments, piece part) {
    const squares_launch *s = arguments;
    exact_sum own = {0};
    s->kernel(&(squares_arguments){.x = s->values, .sum = &own}, part);
    exact_sum_carry(&own);
    for (int i = 0; i < EXACT_DIGITS; i++)
        if (own.digits[i] != 0)
            __atomic_fetch_add(&s->total->digits[i], own.digits[i], __ATOMIC_RELAXED);
    __atomic_fetch_add(&s->total->not_finite, own.not_finite, __ATOMIC_RELAXED);
}

void squares_add_to_list(hp_ctx *c, task_list *list, exact_sum *sum, const void *values,
                         hp_dtype dtype, int64_t count) {
    squares_launch launch = {
        .kernel = kernels_for(c, dtype)->squares, .values = values, .total = sum};
    task_list_add(c, list, add_piece, &launch, sizeof launch, count);
}

double squares_total(const exact_sum *sum) {
    exact_sum carried = *sum;
    exact_sum_carry(&carried);
    double total = 0;
    for (int i = 0; i < EXACT_DIGITS; i++)
        total += ldexp((double)carried.digits[i], EXACT_LOWEST_EXPONENT + i * EXACT_DIGIT_BITS);
    return sum->not_finite > 0 ? NAN : total;
}
