/* One collective call on the broker route: matches the members' offers, and then serves the call.
 * In all that can fail, false means that the job cannot go on. */
#pragma once

#include "daemon/broker/relay.h"
#include "daemon/broker/summation.h"
#include "daemon/core/core.h"

typedef struct brokered_call {
    router *sender;
    uint64_t job;
    Hpd__GenerationId generation;
    uint64_t communicator_id;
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
} brokered_call;

brokered_call *brokered_call_create(router *sender, const Hpd__RankSlot *rank_slot,
                                    const Hpd__Offer *offer, const communicator_members *members);
void brokered_call_destroy(void *item);

/* Takes a member's offer, and checks it against the first. `budget` bounds the call's `bytes`. */
bool brokered_call_take_offer(brokered_call *self, uint32_t rank, peer_id peer,
                              const Hpd__Offer *offer, size_t budget, failure *why);

static inline bool brokered_call_awaits_grant(const brokered_call *self) {
    return self->offers == self->member_count && !self->is_granted;
}

/* Tells the members to begin. */
void brokered_call_grant(brokered_call *self);

/* Takes a Chunk, Piece or Finish. One from a connection that is not the member's is ignored. It may
 * move the payloads away. */
bool brokered_call_take_data(brokered_call *self, peer_id peer, const Hpd__Request *request,
                             zmq_msg_t *payloads, int count, failure *why);

bool brokered_call_is_done(const brokered_call *self);
