/* Implements transport.h over TCP. The rounds of an all-reduce, or of any other collective, become
 * messages in transport/message_channel.c, and those travel over the sockets of tcp_sockets.c. */
#include "comm/transport/tcp/tcp_transport.h"

#include "comm/transport/message_channel.h"
#include "comm/transport/tcp/tcp_sockets.h"

static bool tcp_can_connect(const transport_links *links, const member_list *members,
                            int32_t member) {
    (void)links;
    (void)member;
    return members->route == HPD__ROUTE__DIRECT;
}

static transport_channel *tcp_open(const transport_channel *base, round_limits limits,
                                   failure *why) {
    (void)limits;
    return message_channel_open(sizeof(message_channel), base, why);
}

static bool tcp_post(transport_channel *channel, const outgoing_round *round) {
    return message_channel_post(channel, round, tcp_sockets_send_piece);
}

static bool tcp_probe(transport_channel *channel, int32_t member, uint64_t sequence, uint64_t round,
                      bool *has_begun) {
    (void)sequence;
    (void)round;
    *has_begun = receive_queue_has(&channel->links->sockets->queue,
                                   channel->members->communicator_id, member);
    return true;
}

const transport TCP_TRANSPORT = {
    .limits = {.bytes = MIB, .window = TRANSPORT_MAX_WINDOW},
    .one_round_bytes = 128 * KIB,
    .can_connect = tcp_can_connect,
    .open = tcp_open,
    .close = message_channel_close,
    .end_call = message_channel_end_call,
    .post = tcp_post,
    .receive = message_channel_receive,
    .take = message_channel_take,
    .probe = tcp_probe,
};
