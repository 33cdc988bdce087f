/* The arena: large blocks, cut from big mappings and joined again when freed. Unlike a cache by
 * size, it lets a freed activation's pages hold a gradient of another shape, so the resident memory
 * stays close to the peak in use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* All zeros is an empty arena. */
typedef struct arena {
    struct arena_segment *segments;
    struct arena_block *free_blocks;
} arena;

/* Gives `bytes` of memory, or NULL if no free block is large enough. The word before the memory
 * holds its usable size. */
void *arena_allocate(arena *self, size_t bytes);

/* Maps a new segment that can hold a block of `bytes`. False if the system refuses. */
bool arena_grow(arena *self, size_t bytes);

/* Frees a block, and joins it with its free neighbours. */
void arena_free(arena *self, void *memory);

/* Unmaps every segment. */
void arena_destroy(arena *self);
