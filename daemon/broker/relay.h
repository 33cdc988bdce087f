/* The broker's part in the collectives that it does not sum, such as all-gather and all-to-all:
 * passes the members' rounds on to each other. */
#pragma once

#include "daemon/net/router.h"

typedef struct relay relay;

/* Sets the grant's sizes so that the relay never holds more than `budget`, and *bytes to what it
 * may hold. NULL if no round is small enough. `peers` must outlast the relay. */
relay *relay_create(router *sender, const peer_id *peers, uint32_t members, size_t budget,
                    Hpd__Grant *grant, size_t *bytes);
void relay_destroy(relay *self);

/* Forwards a piece. False means that the call cannot go on; `why` then completes "rank 1 ...". */
bool relay_take_piece(relay *self, const Hpd__Piece *piece, zmq_msg_t *payloads, int count,
                      failure *why);

/* Takes note that a member has had all that the others sent it. */
void relay_take_finish(relay *self, uint32_t member);

bool relay_is_done(const relay *self);
