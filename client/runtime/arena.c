/* The arena: a best-fit allocator over anonymous mappings. */
#include "runtime/arena.h"

#include <sys/mman.h>

#include "common/macros.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#endif

enum { CACHE_LINE = 64, SMALLEST_REMAINDER = 2048 };
static const size_t SEGMENT_BYTES = 1024 * MIB; /* address space; only touched pages cost memory */

typedef struct arena_segment {
    _Alignas(CACHE_LINE) struct arena_segment *next;
    size_t mapped_bytes;
} arena_segment;

typedef struct arena_block {
    /* `below` and `above` are its neighbours in the segment. */
    _Alignas(CACHE_LINE) struct arena_block *below;
    struct arena_block *above;
    struct arena_block *previous_free;
    struct arena_block *next_free;
    bool is_free;
    size_t unused[2];
    size_t bytes;
} arena_block;

_Static_assert(offsetof(arena_block, bytes) + sizeof(size_t) == sizeof(arena_block),
               "the size comes last");

static void add_free(arena *self, arena_block *freed) {
    freed->is_free = true;
    freed->previous_free = NULL;
    freed->next_free = self->free_blocks;
    if (self->free_blocks)
        self->free_blocks->previous_free = freed;
    self->free_blocks = freed;
}

static void remove_free(arena *self, arena_block *taken) {
    taken->is_free = false;
    if (taken->previous_free)
        taken->previous_free->next_free = taken->next_free;
    else
        self->free_blocks = taken->next_free;
    if (taken->next_free)
        taken->next_free->previous_free = taken->previous_free;
}

/* The top of a segment may never have been touched, so any hole that fits is a better choice. */
static bool fits_better(const arena_block *candidate, const arena_block *best) {
    if (!best)
        return true;
    if (!candidate->above != !best->above)
        return candidate->above != NULL;
    return candidate->bytes < best->bytes;
}

static void split(arena *self, arena_block *whole, size_t bytes) {
    arena_block *rest = (arena_block *)((char *)(whole + 1) + bytes);
    ASAN_UNPOISON_MEMORY_REGION(rest, sizeof *rest);
    *rest = (arena_block){
        .below = whole, .above = whole->above, .bytes = whole->bytes - bytes - sizeof *rest};
    if (rest->above)
        rest->above->below = rest;
    whole->above = rest;
    whole->bytes = bytes;
    add_free(self, rest);
    size_t offset = (uintptr_t)rest - (uintptr_t)self->segments;
    if (offset < self->segments->mapped_bytes && offset > self->reached)
        self->reached = offset;
}

void *arena_allocate(arena *self, size_t bytes) {
    size_t rounded = (size_t)round_up((int64_t)bytes, CACHE_LINE);
    arena_block *best = NULL;
    for (arena_block *candidate = self->free_blocks; candidate; candidate = candidate->next_free) {
        if (candidate->bytes < rounded || !fits_better(candidate, best))
            continue;
        best = candidate;
        if (best->bytes == rounded)
            break;
    }
    if (!best)
        return NULL;
    remove_free(self, best);
    if (best->bytes - rounded >= sizeof *best + SMALLEST_REMAINDER)
        split(self, best, rounded);
    ASAN_UNPOISON_MEMORY_REGION(best + 1, bytes);
    return best + 1;
}

static arena_segment *map_segment(size_t bytes) {
    arena_segment *mapped =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    madvise(mapped, bytes, MADV_HUGEPAGE);
    mapped->mapped_bytes = bytes;
    return mapped;
}

bool arena_grow(arena *self, size_t bytes) {
    size_t overhead = sizeof(arena_segment) + sizeof(arena_block);
    size_t needed = (size_t)round_up((int64_t)(bytes + overhead), HUGE_PAGE);
    arena_segment *added = needed < SEGMENT_BYTES ? map_segment(SEGMENT_BYTES) : NULL;
    if (!added)
        added = map_segment(needed);
    if (!added)
        return false;
    added->next = self->segments;
    self->segments = added;
    self->reached = 0;
    self->ahead = 0;
    arena_block *whole = (arena_block *)(added + 1);
    *whole = (arena_block){.bytes = added->mapped_bytes - overhead};
    ASAN_POISON_MEMORY_REGION(whole + 1, whole->bytes);
    add_free(self, whole);
    return true;
}

char *arena_pages_ahead(arena *self, int count) {
    enum { ENOUGH_AHEAD = 2 * HUGE_PAGE };
    if (!self->segments || self->ahead >= self->reached + ENOUGH_AHEAD)
        return NULL;
    size_t untouched =
        self->reached + HUGE_PAGE - ((uintptr_t)self->segments + self->reached) % HUGE_PAGE;
    size_t first = self->ahead > untouched ? self->ahead : untouched;
    size_t end = first + (size_t)count * HUGE_PAGE;
    if (end > self->segments->mapped_bytes)
        return NULL;
    self->ahead = end;
    return (char *)self->segments + first;
}

static void absorb_above(arena_block *lower) {
    arena_block *upper = lower->above;
    lower->bytes += sizeof *upper + upper->bytes;
    lower->above = upper->above;
    if (lower->above)
        lower->above->below = lower;
    ASAN_POISON_MEMORY_REGION(upper, sizeof *upper);
}

void arena_free(arena *self, void *memory) {
    arena_block *freed = (arena_block *)memory - 1;
    ASAN_POISON_MEMORY_REGION(memory, freed->bytes);
    if (freed->above && freed->above->is_free) {
        remove_free(self, freed->above);
        absorb_above(freed);
    }
    if (freed->below && freed->below->is_free)
        absorb_above(freed->below);
    else
        add_free(self, freed);
}

void arena_destroy(arena *self) {
    while (self->segments) {
        arena_segment *mapped = self->segments;
        self->segments = mapped->next;
        ASAN_UNPOISON_MEMORY_REGION(mapped, mapped->mapped_bytes);
        munmap(mapped, mapped->mapped_bytes);
    }
    self->free_blocks = NULL;
}
