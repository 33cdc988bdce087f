/* One collective call on the broker route: matches the members' offers, and then serves the call.
 * In all that can fail, false means that the job cannot go on. */
#pragma once

#include "daemon/core/core.h"
#include "daemon/relay.h"
#include "daemon/summation.h"

typedef struct meeting {
    router *sender;
    uint64_t job;
    Hpd__GenerationId generation;
    uint64_t lane;
    signature call; /* the first offer's */
    uint32_t first_rank;
    uint32_t member_count;
    uint32_t *ranks;
    peer_id *peers; /* 0 until the member has offered */
    uint32_t offers;

    /* Once all have offered: */
    Hpd__Grant grant;
    size_t bytes; /* the most that it will hold */
    summation *summation;
    relay *relay;
    bool is_granted;
} meeting;

meeting *meeting_create(router *sender, const Hpd__Seat *seat, const Hpd__Offer *offer,
                        const lane_members *members);
void meeting_destroy(void *item);

/* `budget` bounds the meeting's `bytes`. */
bool meeting_take_offer(meeting *self, uint32_t rank, peer_id peer, const Hpd__Offer *offer,
                        size_t budget, failure *why);

static inline bool meeting_awaits_grant(const meeting *self) {
    return self->offers == self->member_count && !self->is_granted;
}

void meeting_grant(meeting *self);

/* A Chunk, Piece or Finish. One from a connection that is not the member's is ignored. It may move
 * the payloads away. */
bool meeting_take_data(meeting *self, peer_id peer, const Hpd__Request *request,
                       zmq_msg_t *payloads, int count, failure *why);

bool meeting_is_done(const meeting *self);
