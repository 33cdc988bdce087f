/* The broker's part in the other collectives: passes the members' rounds on to each other. */
#pragma once

#include "daemon/net/router.h"

typedef struct relay relay;

/* As summation_create. `peers` must outlast it. */
relay *relay_create(router *sender, const peer_id *peers, uint32_t members, size_t budget,
                    Hpd__Grant *grant, size_t *bytes);
void relay_destroy(relay *self);

/* As summation_take_chunk. */
bool relay_take_piece(relay *self, const Hpd__Piece *piece, zmq_msg_t *payloads, int count,
                      failure *why);

/* The member has had all that the others sent it. */
void relay_take_finish(relay *self, uint32_t member);

bool relay_is_done(const relay *self);
