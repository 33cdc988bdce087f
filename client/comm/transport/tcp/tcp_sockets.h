/* A worker's TCP sockets: a PULL on which it listens to all peers, and a PUSH to each. After a
 * failure `why` completes "rank 1 ...". */
#pragma once

#include "comm/transport/socket_set.h"
#include "common/text/text.h"

/* Listens on an IP address, at the first free one of `ports`, or at any if those are 0, and gives
 * the `endpoint` for peers. Only members of the generation can connect. NULL with `why`. */
socket_set *tcp_sockets_open(const socket_config *config, const char *address, const int ports[2],
                             phrase *endpoint, failure *why);

/* Connects to a rank, in place of any earlier link. No other thread may send there meanwhile. */
bool tcp_sockets_connect(socket_set *sockets, uint32_t rank, const char *endpoint, failure *why);

/* The piece_sender of the TCP transport. */
bool tcp_sockets_send_piece(socket_set *sockets, uint32_t rank, Hpd__Piece *header,
                            const message_payload *payload, failure *why);
