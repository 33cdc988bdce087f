/* A pool of blocks, cut from segments by best fit and joined again when freed. It keeps its books
 * apart and never touches the memory, which may therefore be a device's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct pool_block {
    char *address;
    size_t bytes;
    char *segment; /* the start of the one that it lies in */
    size_t segment_bytes;
} pool_block;

/* All zeros is an empty pool. */
typedef struct block_pool {
    pool_block *used; /* in the order of their addresses */
    size_t used_count;
    size_t used_capacity;
    pool_block *gaps; /* in no order */
    size_t gap_count;
    size_t gap_capacity;
    size_t segment_count;
    size_t segment_bytes; /* of them all */
} block_pool;

/* Makes room in the books for one more segment and one more block, so that none of the functions
 * below can fail. False for lack of host memory. */
bool block_pool_reserve(block_pool *self);

void block_pool_add_segment(block_pool *self, void *segment, size_t bytes);

/* Cuts `bytes`, which is not 0, from the smallest gap that holds it. NULL if none does. */
void *block_pool_take(block_pool *self, size_t bytes);

/* Frees a block and gives its size; 0 if the pool has no block at that address. */
size_t block_pool_put(block_pool *self, void *address);

/* Removes a segment that has no block in use, for the caller to free. False if there is none. */
bool block_pool_remove_idle_segment(block_pool *self, pool_block *out);

/* Frees every block, which leaves all segments idle. */
void block_pool_put_all(block_pool *self);

/* Frees the books. */
void block_pool_destroy(block_pool *self);
