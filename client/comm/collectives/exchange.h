/* The rounds of one communicator, over whichever transports connect its members. The collective
 * algorithms are written against this, and so are the same on every transport.
 *
 * In a round every member sends each other some items, perhaps none. A member posts round r only
 * when it has everyone's round r - window. That lockstep is all the flow control there is, and it
 * cannot deadlock. The first round of a call also carries its signature, which the members compare.
 *
 * The first failure sticks. After it exchange_take gives NULL, and the rest do nothing. */
#pragma once

#include "comm/transport/transport.h"

/* The shm transport to neighbours, and one other to the rest. */
enum { EXCHANGE_MAX_CHANNELS = 2 };

typedef struct round_item_list {
    round_item *items;
    size_t count;
    size_t capacity;
} round_item_list;

typedef struct exchange {
    member_list members;
    const transport_links *links;
    const transport *slowest; /* of the transports in use; the algorithms are tuned to it */
    round_limits limits;
    watchdog watchdog;
    transport_channel *channels[EXCHANGE_MAX_CHANNELS];
    int channel_count;
    transport_channel **channel_of; /* by member; NULL for this worker */

    /* An algorithm may set these two between rounds; see outgoing_round. */
    bool is_zero_copy;
    bool is_read_in_place; /* needs a last round in which neighbours take nothing */

    const signature *call;
    uint64_t first_round; /* of that call */
    uint64_t posted;      /* rounds so far */
    uint64_t received;
    round_item_list
        rounds[TRANSPORT_MAX_WINDOW + 1]; /* the one being filled, and those in flight */
    size_t next_own_item;                 /* in the round received last */
    char *scratch[2 * TRANSPORT_MAX_WINDOW];
    size_t scratch_bytes;
    size_t scratch_used;
    bool has_failed;
    bool is_mismatch; /* the members' calls differ, and the watchdog's `why` names both */
} exchange;

/* Picks a transport for each peer, and opens its channel. `self` must be zeroed but for its
 * watchdog, and must not move. The members' ranks must outlast it. exchange_destroy follows even
 * after a failure. */
bool exchange_init(exchange *self, const member_list *members, const transport_links *links,
                   failure *why);
void exchange_destroy(exchange *self);

/* Between calls: tells whether a member has begun the next, which has the number `sequence`. False
 * with the watchdog's `why` if that cannot be found out. */
bool exchange_probe(exchange *self, int32_t member, uint64_t sequence, bool *has_begun);

/* Opens a call. With the broker that waits until all members have come. */
void exchange_begin(exchange *self, const signature *call);

/* Has the transport compute the open call, if it can do that itself, and returns whether it could.
 * `subtrees` are this member's inputs. */
bool exchange_delegate(exchange *self, const void *const *subtrees, void *output);

/* Returns when nothing uses the call's buffers any more, and tells whether all went well. */
bool exchange_end(exchange *self);

/* Adds an item to the next round. It may be for the member itself. One of no bytes is left out, and
 * must not be taken. */
void exchange_put(exchange *self, int32_t member, const void *data, size_t bytes);

/* Memory for an item of the next round; up to the round's limit in all. NULL after a failure. */
void *exchange_scratch(exchange *self, size_t bytes);

/* The next item from a member in the round received last. */
const void *exchange_take(exchange *self, int32_t member, size_t bytes);

/* Posts a round with whatever has been put, and receives everyone's. */
void exchange_round(exchange *self);

/* One step of an algorithm's work on the piece `index` of a call's data. */
typedef void exchange_stage(void *work, int64_t index);

/* Takes each piece through the stages, with as many pieces in flight as the window allows. What a
 * stage puts, the next one takes. There is at least one round. */
void exchange_pipeline(exchange *self, exchange_stage *const *stages, int stage_count,
                       int64_t pieces, void *work);

/* Fails the call with this reason, unless it has failed already. */
void exchange_fail(exchange *self, const char *reason);
