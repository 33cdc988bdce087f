/* A worker's shared memory: one sealed memfd that it alone writes, and its neighbours map to read.
 *
 * The file is as large as the machine's memory but holds only what is allocated, so its descriptor
 * is passed once and an offset can name anything in it. It has no name, and goes with the last
 * process that maps it. */
#pragma once

#include "comm/transport/watchdog.h"
#include "runtime/object.h"

enum { SHM_SEGMENT_MAX_RINGS = 8192 };

/* What a segment begins with. */
typedef struct shm_segment_head {
    _Alignas(64) atomic_uint sleepers; /* its worker's threads that sleep on a neighbour's memory */
    atomic_int cpu;                    /* on which its worker last posted a round */
    _Alignas(64) atomic_uint ring_count;
    struct {
        uint64_t communicator_id;
        uint64_t offset;
    } rings[SHM_SEGMENT_MAX_RINGS]; /* where each communicator's ring of slots lies */
} shm_segment_head;

typedef struct shm_mapping {
    shm_segment_head *head; /* NULL if nothing is mapped */
    size_t bytes;
} shm_mapping;

typedef struct shm_segment {
    object base;
    int descriptor;
    shm_mapping own;
    size_t used;
    size_t essential_end;    /* of the last allocation that was essential */
    shm_mapping *neighbours; /* by rank */
    int64_t world_size;
} shm_segment;

/* Makes a reference-counted segment. NULL with `why`, which completes "rank 1 ...". */
shm_segment *shm_segment_create(hp_ctx *c, int64_t world_size, failure *why);

/* Maps a neighbour's segment. The descriptor remains the caller's. */
bool shm_segment_attach(shm_segment *self, uint32_t rank, int descriptor, failure *why);

void shm_segment_detach_all(shm_segment *self);

/* Zeroed pages that are sure to be there when touched, or NULL with errno. Unless they are
 * `essential`, half of the segment is left for what is. */
void *shm_segment_allocate(shm_segment *self, size_t bytes, bool essential);
void shm_segment_free(void *memory, size_t bytes);

/* Tells the neighbours where a communicator's ring is. */
void shm_segment_publish_ring(shm_segment *self, uint64_t communicator_id, const void *ring);

/* A neighbour's ring of at least `bytes`, or NULL if it has published none yet. */
const void *shm_segment_find_ring(const shm_segment *self, uint32_t rank, uint64_t communicator_id,
                                  size_t bytes);

/* Waits until a neighbour has published such a ring. NULL with the watchdog's `why`. */
const void *shm_segment_await_ring(const shm_segment *self, uint32_t rank, uint64_t communicator_id,
                                   size_t bytes, watchdog *waiting);

static inline bool shm_mapping_holds(const shm_mapping *self, uint64_t offset, uint64_t bytes) {
    return offset <= self->bytes && bytes <= self->bytes - offset;
}

/* Whether an address lies in the worker's own segment. */
static inline bool shm_segment_contains(const shm_segment *self, const void *address) {
    return shm_mapping_holds(&self->own, (uintptr_t)address - (uintptr_t)self->own.head, 1);
}
