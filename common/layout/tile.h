/* A tile is the part of a tensor that one worker holds: a stripe of each dimension. */
#pragma once

#include "common/layout/placement.h"

/* A tile's elements lie row-major, as a tensor of `blocks * count` along each dimension. */
typedef struct tile {
    int rank;
    stripe stripes[LAYOUT_MAX_DIMENSIONS];
} tile;

/* The tile that is all of a tensor. */
tile tile_whole(const int64_t *sizes, int rank);

/* The number of a tile's elements. */
int64_t tile_count(const tile *self);

/* A visitor gets `count` elements that follow each other in both tiles, and where they begin in
 * each. */
typedef bool tile_visitor(void *user, int64_t first_in_a, int64_t first_in_b, int64_t count);

/* Visits the elements that two tiles of one tensor have in common. It stops, and returns false,
 * when the visitor returns false. */
bool tile_visit_overlap(const tile *a, const tile *b, tile_visitor *visit, void *user);

/* Elements that follow each other both in the row-major local tensor and in the whole. */
typedef struct tile_run {
    int64_t whole_first;
    int64_t count;
} tile_run;

/* The longest run from the local element `first` on. */
tile_run tile_run_from(const tile *self, int64_t first);
