/* Turns a round into a message for each peer, and the peers' messages back into rounds. */
#include "comm/transport/message_channel.h"

#include <stdlib.h>

transport_channel *message_channel_open(size_t size, const transport_channel *base, failure *why) {
    message_channel *self = calloc(1, size);
    received_round *received = calloc((size_t)base->members->count, sizeof *received);
    if (!self || !received) {
        free(self);
        free(received);
        failure_format(why, "out of memory");
        return NULL;
    }
    self->base = *base;
    self->received = received;
    return &self->base;
}

void message_channel_close(transport_channel *channel) {
    message_channel *self = (message_channel *)channel;
    free(self->received);
    free(self);
}

bool message_channel_end_call(transport_channel *channel, bool has_failed) {
    message_channel *self = (message_channel *)channel;
    for (int32_t member = 0; member < channel->members->count; member++) {
        received_message_destroy(self->received[member].message);
        self->received[member].message = NULL;
    }
    return socket_set_flush(channel->links->sockets, &self->in_flight, has_failed,
                            channel->watchdog);
}

bool message_channel_post(transport_channel *channel, const outgoing_round *round,
                          piece_sender *send_piece) {
    message_channel *self = (message_channel *)channel;
    const member_list *members = channel->members;
    Hpd__Call call = signature_to_call(round->call);
    Hpd__Piece header = HPD__PIECE__INIT;
    header.communicator_id = members->communicator_id;
    header.sequence = round->call->sequence;
    header.round = round->number;
    header.from = (uint32_t)members->self;
    header.call = round->carries_call ? &call : NULL;
    message_payload payload = {.items = round->items,
                               .count = round->item_count,
                               .in_flight = round->is_zero_copy ? &self->in_flight : NULL};
    /* Each member starts with its next, so that they do not all send to the same one at once. */
    for (int32_t step = 1; step < members->count; step++) {
        int32_t member = (members->self + step) % members->count;
        header.to = (uint32_t)member;
        payload.member = member;
        if (transport_channel_reaches(channel, member) &&
            !send_piece(channel->links->sockets, members->ranks[member], &header, &payload,
                        channel->watchdog->why))
            return false;
    }
    return true;
}

bool message_channel_receive(transport_channel *channel, int32_t member, uint64_t round,
                             const signature **call) {
    message_channel *self = (message_channel *)channel;
    int32_t rank = (int32_t)channel->members->ranks[member];
    received_round *received = &self->received[member];
    received_message_destroy(received->message);
    received->next_frame = 0;
    received->message =
        receive_queue_await(&channel->links->sockets->queue, channel->members->communicator_id,
                            member, rank, channel->watchdog);
    if (!received->message)
        return false;
    watchdog_end_wait(channel->watchdog, rank);
    const Hpd__Piece *header = received->message->header->piece;
    if (header->round != round || (call && !header->call))
        return FAIL(channel->watchdog->why,
                    "lost a message from rank %d; their connection may have broken", rank);
    if (call) {
        self->peers_call = signature_from_call(header->call);
        *call = &self->peers_call;
    }
    return true;
}

const void *message_channel_take(transport_channel *channel, int32_t member, size_t bytes) {
    received_round *received = &((message_channel *)channel)->received[member];
    if (received->next_frame == received->message->frame_count)
        return NULL;
    zmq_msg_t *frame = &received->message->frames[received->next_frame++];
    return zmq_msg_size(frame) == bytes ? zmq_msg_data(frame) : NULL;
}
