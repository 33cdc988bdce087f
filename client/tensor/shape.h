/* Shapes and dimension numbers. Functions that take a context check what a user gave. */
#pragma once

#include "common/text/text.h"
#include "hp/tensor.h"

typedef struct shape {
    int rank;
    int64_t sizes[HP_MAX_RANK];
} shape;

/* A set of dimensions, in which bit d stands for dimension d. */
typedef uint32_t dimension_set;

static inline bool dimension_set_has(dimension_set set, int dimension) {
    return set >> dimension & 1;
}

/* Reads a user's shape. It checks the rank, and that no size is below `least`. */
bool shape_read(hp_ctx *c, const int64_t *sizes, int64_t rank, int64_t least, shape *out);

/* The elements in the dimensions from `first` up to `end`. The shape must be that of a tensor that
 * exists, so that the count cannot overflow. */
static inline int64_t shape_count_between(const shape *of, int first, int end) {
    int64_t count = 1;
    for (int dimension = first; dimension < end; dimension++)
        count *= of->sizes[dimension];
    return count;
}

static inline int64_t shape_count(const shape *of) {
    return shape_count_between(of, 0, of->rank);
}

/* The size `back` places before the last. */
static inline int64_t shape_from_end(const shape *of, int back) {
    return of->sizes[of->rank - 1 - back];
}

/* The number of elements, or -1 if that would overflow with every size of 0 taken as 1. */
int64_t shape_checked_count(const shape *of);

static inline bool shape_is(const shape *of, const int64_t *sizes, int rank) {
    bool equal = of->rank == rank;
    for (int dimension = 0; equal && dimension < rank; dimension++)
        equal = of->sizes[dimension] == sizes[dimension];
    return equal;
}

static inline bool shape_equal(const shape *a, const shape *b) {
    return shape_is(a, b->sizes, b->rank);
}

/* Widens *into to cover `other`. False, with *into unchanged, if they do not broadcast. */
bool shape_broadcast(shape *into, const shape *other);

/* Whether `part` broadcasts to exactly `whole`. */
bool shape_covers(const shape *whole, const shape *part);

/* The first `rank` dimensions. */
shape shape_prefix(const shape *of, int rank);

/* A shape for a message, as in "[8, 384]". */
phrase shape_describe(const shape *of);

/* Turns a dimension that may count from the end into one from 0 to rank - 1. A scalar is taken to
 * have one. */
bool shape_dimension(hp_ctx *c, int rank, int64_t given, int *out);

/* As shape_dimension, for a list without repeats. An empty list means all dimensions. */
bool shape_dimensions(hp_ctx *c, int rank, const int64_t *given, int64_t count, dimension_set *out);
