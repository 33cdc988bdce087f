/* The shm route. A member posts each round in a slot of its own segment, and its neighbours read it
 * there.
 *
 * Nothing acknowledges a read. A member posts round r only when it has everyone's round r - window,
 * which they posted only when they were done with its round r - 2 * window. So it has that many
 * slots. */
#pragma once

#include "comm/transport/shm/segment.h"
#include "comm/transport/transport.h"
#include "common/wire/signature.h"

typedef struct board board;

typedef struct board_config {
    shm_segment *memory;
    uint64_t communicator_id;
    int32_t members;
    int32_t self;
    const uint32_t *ranks;    /* these two must outlast it */
    const bool *is_neighbour; /* for each member; not the worker itself */
    size_t round_bytes;
    int window;
} board_config;

/* NULL with `why`. Its memory stays in the segment, where a neighbour may still be reading. */
board *board_create(const board_config *config, failure *why);
void board_destroy(board *self);

/* Posts the items that are for neighbours. Those with the same data in a row are copied once. If
 * `lends`, what lies in the segment is not copied at all, and must stay until the neighbours are
 * done with it. `call` may be NULL. */
bool board_post(board *self, uint64_t round, const signature *call, const item_list *list,
                bool lends, failure *why);

bool board_has_round(board *self, int32_t member, uint64_t round);

/* Waits for a neighbour's round, and gives the call that it posted with it. What it gave of the
 * round before is then gone. NULL with the watch's `why`. */
const signature *board_await(board *self, int32_t member, uint64_t round, watch *waiting);

/* The next item in that round that is for this member. NULL unless it has these bytes. */
const void *board_take(board *self, int32_t member, size_t bytes);
