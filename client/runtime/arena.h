/* The arena: large blocks, cut from big mappings and joined again when freed. Unlike a cache by
 * size, it lets a freed activation's pages hold a gradient of another shape, so the resident memory
 * stays close to the peak in use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { HUGE_PAGE = 2 << 20 };

/* All zeros is an empty arena. */
typedef struct arena {
    struct arena_segment *segments;
    struct arena_block *free_blocks;
    /* Offsets in the newest segment: how far blocks have reached, and the end of the pages that
     * arena_pages_ahead has given. */
    size_t reached;
    size_t ahead;
} arena;

/* Gives `bytes` of memory, or NULL if no free block is large enough. The word before the memory
 * holds its usable size. */
void *arena_allocate(arena *self, size_t bytes);

/* Maps a new segment that can hold a block of `bytes`. False if the system refuses. */
bool arena_grow(arena *self, size_t bytes);

/* While the arena grows, this gives the first of `count` huge pages that it will soon touch, and
 * each of them once; otherwise NULL. The caller can have the system clear them in parallel. */
char *arena_pages_ahead(arena *self, int count);

/* Frees a block, and joins it with its free neighbours. */
void arena_free(arena *self, void *memory);

/* Unmaps every segment. */
void arena_destroy(arena *self);
