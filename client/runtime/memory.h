/* The context's caching allocator. It keeps what is freed, so a step like the last asks the system
 * for nothing. Small blocks wait in lists by size, and large ones come from an arena. */
#pragma once

#include "hp/base.h"
#include "runtime/arena.h"

enum { MEMORY_SMALL_STEP = 32, MEMORY_SMALL_CLASSES = 64 };

typedef struct allocator {
    struct small_block *free_small[MEMORY_SMALL_CLASSES];
    arena large;
    size_t bytes;
    size_t peak_bytes;
    size_t meta_bytes; /* what the storage on meta would take */
    size_t meta_peak_bytes;
    struct arena_sketch *sketch; /* unless it is NULL, storage on meta is placed in it */
    int64_t sketches_begun;
    int64_t system_requests;
    int64_t fail_countdown; /* for tests: the allocation that takes this to 0 fails */
} allocator;

/* Gives `bytes` of memory, or NULL after recording an error. It is aligned for any C type, and if
 * it is large, to a cache line. */
void *memory_allocate(hp_ctx *c, size_t bytes);

/* As memory_allocate for an array, which is zeroed. The size is checked for overflow. */
void *memory_array(hp_ctx *c, size_t count, size_t size);

/* A copy of a string, for memory_free. NULL after recording an error. */
char *memory_copy_text(hp_ctx *c, const char *text);

/* Makes room in a growing array for one more item than `count`. Returns the array, which may have
 * moved; or NULL, and then the old one is as it was. */
void *memory_make_room(hp_ctx *c, void *items, size_t count, size_t *capacity, size_t size);

/* Gives memory back to the allocator. NULL is ignored. */
void memory_free(hp_ctx *c, void *memory);

/* Counts memory from elsewhere as in use, or with negative `bytes` as no longer so. */
void memory_count(allocator *self, int64_t bytes);

/* Gives the cached blocks and the arena back to the system. */
void memory_destroy(allocator *self);
