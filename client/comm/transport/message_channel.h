/* Rounds as ZeroMQ messages, which is how both the TCP and the broker transport carry them. A round
 * is one message to each peer: a Piece, followed by a frame for each item. */
#pragma once

#include "comm/transport/socket_set.h"

/* The round that was last received from one peer. */
typedef struct received_round {
    received_message *message;
    size_t next_frame;
} received_round;

typedef struct message_channel {
    transport_channel base;
    received_round *received; /* by member */
    signature peers_call;     /* as the last round that carried one has it */
    atomic_uint in_flight;    /* see message_payload */
} message_channel;

/* Allocates a zeroed struct of `size` bytes that begins with a message_channel. NULL with `why`. */
transport_channel *message_channel_open(size_t size, const transport_channel *base, failure *why);

/* Sends a Piece to a rank, and fills in its secret. */
typedef bool piece_sender(socket_set *sockets, uint32_t rank, Hpd__Piece *header,
                          const message_payload *payload, failure *why);

/* These have the contracts of the transport's functions of the same names. */
void message_channel_close(transport_channel *channel);
bool message_channel_end_call(transport_channel *channel, bool has_failed);
bool message_channel_post(transport_channel *channel, const outgoing_round *round,
                          piece_sender *send_piece);
bool message_channel_receive(transport_channel *channel, int32_t member, uint64_t round,
                             const signature **call);
const void *message_channel_take(transport_channel *channel, int32_t member, size_t bytes);
