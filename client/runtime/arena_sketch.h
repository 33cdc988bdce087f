/* A sketch of the arena: it places blocks as the arena would, but has no memory behind them. A dry
 * run learns from it how much lies in gaps that are too small for what is asked next. */
#pragma once

#include <stddef.h>

enum { ARENA_SKETCH_MOST_GAPS = 512 };

typedef struct arena_span {
    size_t start;
    size_t bytes;
} arena_span;

/* All zeros is an empty sketch. */
typedef struct arena_sketch {
    arena_span gaps[ARENA_SKETCH_MOST_GAPS]; /* in no order; any further gap is never used again */
    size_t gap_count;
    size_t end;     /* of the highest block */
    size_t reached; /* the highest that `end` has been */
    size_t bytes;   /* in blocks */
    size_t peak_bytes;
} arena_sketch;

/* Places a block in the smallest gap that holds it, or else at the end. */
arena_span arena_sketch_place(arena_sketch *self, size_t bytes);

/* Frees a block that arena_sketch_place gave. */
void arena_sketch_free(arena_sketch *self, arena_span block);

/* How much more memory the blocks have touched than they have ever held at once. */
size_t arena_sketch_waste(const arena_sketch *self);
