/* The shape of the kernel that sums squares exactly. */
#pragma once

enum {
    SQUARES_THREADS = 128,
    /* A thread adds less than 2^47 to a digit of 64 bits for each element. */
    SQUARES_MOST_PER_THREAD = 1 << 16,
    /* The digits of 32 bits that a thread's sum can reach: its squares are below 2^554. */
    SQUARES_DIGITS = 18
};
