/* Rows that a kernel will soon need. A loop that is busy with arithmetic fetches a few of them at a
 * time, so that the wait for memory overlaps with its work. The hardware would not: the rows lie
 * far apart, and are read in bursts. */
#pragma once

#include "common/macros.h"

enum { PREFETCH_ARRAYS = 8, PREFETCH_WORK = 256, PREFETCH_LINE = 16 /* floats in a cache line */ };

typedef struct prefetch_array {
    const float *row; /* the next one */
    int64_t stride;
    int64_t rows; /* that are left */
    int64_t columns;
} prefetch_array;

/* The array that was added last is fetched first. */
typedef struct prefetch_queue {
    prefetch_array arrays[PREFETCH_ARRAYS];
    int count;
    int64_t pace; /* the lines to fetch during PREFETCH_WORK multiply-adds of vectors */
} prefetch_queue;

/* Adds an array, unless it is empty or the queue is full. */
static inline void prefetch_add(prefetch_queue *self, prefetch_array array) {
    if (self->count < PREFETCH_ARRAYS && array.rows > 0 && array.columns > 0)
        self->arrays[self->count++] = array;
}

/* Fetches the rows that are due during so many multiply-adds of vectors, into the second-level
 * cache. */
static inline void prefetch_during(prefetch_queue *self, int64_t work) {
    int64_t lines = work * self->pace / PREFETCH_WORK;
    while (lines > 0 && self->count > 0) {
        prefetch_array *next = &self->arrays[self->count - 1];
        const prefetch_array from = *next;
        int64_t row = 0;
        for (; row < from.rows && lines > 0; row++)
            for (int64_t i = 0; i < from.columns; i += PREFETCH_LINE, lines--)
                __builtin_prefetch(from.row + row * from.stride + i, 0, 2);
        next->rows -= row;
        if (next->rows > 0)
            next->row += row * from.stride;
        else
            self->count--;
    }
}
