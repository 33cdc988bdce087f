/* One reduction on the broker route: matches the members' offers, then sums their chunks. */
#pragma once

#include "common/text.h"
#include "daemon/router.h"

typedef struct reduction reduction;

/* `budget` bounds the bytes of chunks and sums that it will ever hold at once. */
reduction *reduction_create(router *sender, uint32_t members, size_t budget);
void reduction_destroy(reduction *self);

/* Once all have offered, grants their credit. False means that the reduction cannot go on. */
bool reduction_take_offer(reduction *self, uint32_t rank, peer_id peer, const Hpd__Offer *offer,
                          failure *why);

/* Whether `peer` is the connection on which `rank` made its offer. */
bool reduction_knows(const reduction *self, uint32_t rank, peer_id peer);

/* Moves the payloads in, and sends the sum if they complete a chunk. False as above. */
bool reduction_take_chunk(reduction *self, uint32_t rank, const Hpd__Chunk *chunk,
                          zmq_msg_t *payloads, int count, failure *why);

bool reduction_is_done(const reduction *self);

/* Whether the others cannot go on until `rank` sends something. */
bool reduction_awaits(const reduction *self, uint32_t rank);

/* The call and the first rank that made it. */
phrase reduction_describe(const reduction *self);
