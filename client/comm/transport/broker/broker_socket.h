/* A worker's bulk connection to hpd's broker: one DEALER, apart from the control connection so that
 * a heartbeat never waits behind a gradient. */
#pragma once

#include "comm/transport/socket_set.h"

/* Connects to hpd. NULL with `why`, which completes "rank 1 ...". */
socket_set *broker_socket_open(const socket_config *config, const contact *daemon, failure *why);

/* Sends hpd a request, and fills in the rank slot that it is from. */
bool broker_socket_send_request(socket_set *sockets, Hpd__Request *request,
                                const message_payload *payload, failure *why);

/* The piece_sender of the broker transport. hpd relays the Piece to the member that it names. */
bool broker_socket_send_piece(socket_set *sockets, uint32_t rank, Hpd__Piece *header,
                              const message_payload *payload, failure *why);
