/* Shape arithmetic: counting elements, broadcasting, and checking dimension numbers. */
#include "tensor/shape.h"

#include <inttypes.h>

#include "runtime/context.h"

bool shape_read(hp_ctx *c, const int64_t *sizes, int64_t rank, int64_t least, shape *out) {
    *out = (shape){0};
    if (rank < 0 || rank > HP_MAX_RANK)
        return REJECT(c, "a tensor can have 0 to %d dimensions, not %" PRId64, HP_MAX_RANK, rank);
    if (rank > 0 && !sizes)
        return REJECT(c, "a shape is NULL");
    out->rank = (int)rank;
    for (int dimension = 0; dimension < rank; dimension++) {
        if (sizes[dimension] < least)
            return REJECT(c, "the shape %s has a negative size",
                          phrase_shape(sizes, (size_t)rank).text);
        out->sizes[dimension] = sizes[dimension];
    }
    return ctx_ok(c);
}

int64_t shape_checked_count(const shape *of) {
    int64_t extent = 1;
    bool is_empty = false;
    for (int dimension = 0; dimension < of->rank; dimension++) {
        is_empty = is_empty || of->sizes[dimension] == 0;
        if (__builtin_mul_overflow(extent, max_i64(of->sizes[dimension], 1), &extent))
            return -1;
    }
    return is_empty ? 0 : extent;
}

bool shape_broadcast(shape *into, const shape *other) {
    shape both = {.rank = into->rank > other->rank ? into->rank : other->rank};
    for (int back = 0; back < both.rank; back++) {
        int64_t a = back < into->rank ? shape_from_end(into, back) : 1;
        int64_t b = back < other->rank ? shape_from_end(other, back) : 1;
        if (a != b && a != 1 && b != 1)
            return false;
        both.sizes[both.rank - 1 - back] = a == 1 ? b : a;
    }
    *into = both;
    return true;
}

bool shape_covers(const shape *whole, const shape *part) {
    shape both = *whole;
    return shape_broadcast(&both, part) && shape_equal(&both, whole);
}

shape shape_prefix(const shape *of, int rank) {
    shape prefix = *of;
    prefix.rank = rank;
    return prefix;
}

phrase shape_describe(const shape *of) {
    return phrase_shape(of->sizes, (size_t)of->rank);
}

bool shape_dimension(hp_ctx *c, int rank, int64_t given, int *out) {
    int count = rank > 0 ? rank : 1;
    *out = 0;
    if (given < -count || given >= count)
        return REJECT(c, "there is no dimension %" PRId64 " in a tensor that has %d", given, rank);
    *out = (int)(given < 0 ? given + count : given);
    return true;
}

bool shape_dimensions(hp_ctx *c, int rank, const int64_t *given, int64_t count,
                      dimension_set *out) {
    dimension_set all = (1U << rank) - 1;
    *out = count == 0 ? all : 0;
    if (count < 0 || (count > 0 && !given))
        return REJECT(c, "a list of dimensions is NULL or has a negative length");
    for (int64_t i = 0; i < count; i++) {
        int dimension;
        if (!shape_dimension(c, rank, given[i], &dimension))
            return false;
        if (dimension_set_has(*out, dimension))
            return REJECT(c, "dimension %d is listed twice", dimension);
        *out |= 1U << dimension;
    }
    *out &= all;
    return true;
}
