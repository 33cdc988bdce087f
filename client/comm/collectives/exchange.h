/* Rounds between the members of a lane, over whichever route they have.
 *
 * In a round every member sends each other some items, perhaps none. A member posts round r only
 * when it has everyone's round r - window. That lockstep is all the flow control there is, and it
 * cannot deadlock. The first round of a call also carries its signature, which the members compare.
 *
 * The first failure sticks. After it exchange_take gives NULL, and the rest do nothing. */
#pragma once

#include "comm/job/links.h"
#include "comm/transport/shm/shm_transport.h"

enum { EXCHANGE_MAX_WINDOW = 4 };

/* Who is in a lane. */
typedef struct roster {
    uint64_t communicator_id;
    Hpd__Route route;
    int32_t count;
    int32_t self;
    const uint32_t *ranks;
} roster;

/* One member's part of the round that was collected last. */
typedef struct arrival {
    delivery *message; /* from a member that is no neighbour */
    size_t next;
} arrival;

typedef struct exchange {
    roster members;
    const transport_links *links;
    bool *is_neighbour;
    board *board;
    watch watch;
    size_t round_bytes; /* that a member may send to all the others together */
    int window;

    /* These two may be set between rounds. */
    bool lends;        /* items stay unchanged until their readers are known to be done */
    bool lends_shared; /* and the call ends with a round in which neighbours take nothing */

    const signature *call;
    uint64_t first_round; /* of that call */
    uint64_t posted;
    uint64_t collected;
    item_list rounds[EXCHANGE_MAX_WINDOW + 1]; /* the one being filled, and those not yet read */
    arrival *arrivals;
    char *scratch[2 * EXCHANGE_MAX_WINDOW];
    size_t scratch_bytes;
    size_t scratch_used;
    atomic_uint loans;
    bool has_failed;
    bool is_mismatch; /* the watch's `why` names the calls itself */
} exchange;

/* The roster's ranks must outlast it, and the caller fills in the watch. exchange_destroy follows
 * in either case. */
bool exchange_init(exchange *self, const roster *members, const transport_links *over,
                   failure *why);
void exchange_destroy(exchange *self);

/* Between calls, and not on the broker route: whether a member has begun the next. */
bool exchange_has_news(exchange *self, int32_t member);

/* Around a call. On the broker route the first waits for hpd's Grant. When the second returns,
 * nothing uses the call's buffers any more; it tells whether all went well. */
void exchange_begin(exchange *self, const signature *call);
bool exchange_end(exchange *self);

/* Adds an item to the next round. It may be for the member itself. One of no bytes is left out, and
 * must not be taken. */
void exchange_put(exchange *self, int32_t member, const void *data, size_t bytes);

/* Memory for an item of the next round; up to `round_bytes` in all. NULL after a failure. */
void *exchange_scratch(exchange *self, size_t bytes);

/* The next item from a member in the round collected last. */
const void *exchange_take(exchange *self, int32_t member, size_t bytes);

/* A step of the work on one piece of a call's data. */
typedef void exchange_stage(void *work, int64_t index);

/* Takes each piece through the stages, with as many pieces on their way as the window allows. What
 * a stage puts, the next one takes. There is at least one round. */
void exchange_pipeline(exchange *self, exchange_stage *const *stages, int stage_count,
                       int64_t pieces, void *work);

/* One round with whatever has been put. */
void exchange_round(exchange *self);

/* Takes note of a step that has failed with the watch's `why`. Returns whether all is still well.
 */
static inline bool exchange_note(exchange *self, bool succeeded) {
    self->has_failed = self->has_failed || !succeeded;
    return !self->has_failed;
}
