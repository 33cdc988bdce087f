/* The part of a tensor that one place holds, and what two such parts have in common. */
#pragma once

#include "common/layout/placement.h"

/* Its elements lie row-major, as a tensor of `blocks * count` along each dimension. */
typedef struct tile {
    int rank;
    stripe stripes[LAYOUT_MAX_DIMENSIONS];
} tile;

tile tile_whole(const int64_t *sizes, int rank);

int64_t tile_count(const tile *self);

/* Is given `count` elements that follow each other in both tiles, and where they begin in each. */
typedef bool tile_visitor(void *user, int64_t first_in_a, int64_t first_in_b, int64_t count);

/* For two tiles of one tensor. It stops, and returns false, when the visitor does. */
bool tile_visit_overlap(const tile *a, const tile *b, tile_visitor *visit, void *user);

/* Elements that follow each other both in the row-major local tensor and in the whole. */
typedef struct tile_run {
    int64_t whole_first;
    int64_t count;
} tile_run;

/* The longest run from the local element `first` on. */
tile_run tile_run_from(const tile *self, int64_t first);
