/* A worker's shared memory: one sealed memfd that it alone writes, and its neighbours map to read.
 *
 * The file is as large as the machine's memory but holds only what is allocated, so its descriptor
 * is passed once and an offset can name anything in it. It has no name, and goes with the last
 * process that maps it. */
#pragma once

#include "comm/transport/watchdog.h"
#include "runtime/object.h"

enum { SEGMENT_MAX_LANES = 8192 };

/* What a segment begins with. */
typedef struct segment_head {
    _Alignas(64) atomic_uint sleepers; /* its worker's threads that sleep on a neighbour's memory */
    atomic_int cpu;                    /* on which it last posted a round */
    _Alignas(64) atomic_uint board_count;
    struct {
        uint64_t communicator_id;
        uint64_t offset;
    } boards[SEGMENT_MAX_LANES];
} segment_head;

typedef struct mapping {
    segment_head *head; /* NULL if there is none */
    size_t bytes;
} mapping;

typedef struct shm_segment {
    object base;
    int descriptor;
    mapping own;
    size_t used;
    mapping *neighbours; /* by rank */
    int64_t world_size;
} shm_segment;

/* A counted object. NULL with `why`, which completes "rank 1 ...". */
shm_segment *segment_create(hp_ctx *c, int64_t world_size, failure *why);

/* Maps a neighbour's. It borrows the descriptor. */
bool segment_attach(shm_segment *self, uint32_t rank, int descriptor, failure *why);

void segment_detach_all(shm_segment *self);

/* Zeroed pages that are sure to be there when touched, or NULL with errno. Unless they are
 * `essential`, half of the segment is left for what is. */
void *shm_segment_allocate(shm_segment *self, size_t bytes, bool essential);
void shm_segment_free(void *memory, size_t bytes);

/* Tells the neighbours where a lane's board is. */
void segment_publish(shm_segment *self, uint64_t communicator_id, const void *board);

/* A neighbour's board of at least `bytes`, or NULL if it has none yet. */
const void *segment_find_board(const shm_segment *self, uint32_t rank, uint64_t communicator_id,
                               size_t bytes);

/* Waits for it. NULL with the watch's `why`. */
const void *segment_await_board(const shm_segment *self, uint32_t rank, uint64_t communicator_id,
                                size_t bytes, watch *waiting);

static inline bool mapping_holds(const mapping *self, uint64_t offset, uint64_t bytes) {
    return offset <= self->bytes && bytes <= self->bytes - offset;
}
