/* The grain of work that may be cut anywhere, as its result does not depend on the pieces. */
#pragma once

#include "common/macros.h"
#include "runtime/pool.h"

/* The pieces that large work offers at least, so that a big server's cores all get one. */
enum { GRAIN_PIECES = 64 };

/* The grain for `count` items of `elements` each. Work of up to POOL_GRAIN elements stays in one
 * piece, and larger work has at least GRAIN_PIECES, if it has that many items. Single elements go
 * in whole cache lines. */
static inline int64_t grain_spread(int64_t count, int64_t elements) {
    enum { ALIGNED_ELEMENTS = 64 };
    int64_t usual = pool_grain_for(elements);
    if (count <= usual)
        return usual;
    int64_t grain = min_i64(usual, max_i64(count / GRAIN_PIECES, 1));
    return elements == 1 ? grain / ALIGNED_ELEMENTS * ALIGNED_ELEMENTS : grain;
}
