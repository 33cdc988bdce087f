/* Implements transport.h through hpd's broker. A call begins with an Offer, which hpd answers with
 * a Grant of credit once all members have offered the same call. Within that credit the worker then
 * streams chunks for hpd to sum, or posts rounds for it to relay. daemon/broker/ is the other side.
 */
#include "comm/transport/broker/broker_transport.h"

#include <inttypes.h>
#include <string.h>

#include "comm/transport/broker/broker_socket.h"
#include "comm/transport/message_channel.h"
#include "common/dtype.h"

enum { MOST_GRANTED_BYTES = 1 << 20 };

typedef struct broker_channel {
    message_channel messages;
    /* Of the call under way: */
    uint64_t sequence;
    round_limits credit;
    bool has_posted; /* so hpd relays the call, and has to be told of its end */
} broker_channel;

/* The broker is the last resort, since every worker reaches hpd. */
static bool broker_can_connect(const transport_links *links, const member_list *members,
                               int32_t member) {
    (void)links;
    (void)members;
    (void)member;
    return true;
}

static transport_channel *broker_open(const transport_channel *base, round_limits limits,
                                      failure *why) {
    (void)limits;
    return message_channel_open(sizeof(broker_channel), base, why);
}

static bool send_request(transport_channel *channel, Hpd__Request *request,
                         const message_payload *payload) {
    return broker_socket_send_request(channel->links->sockets, request, payload,
                                      channel->watchdog->why);
}

static received_message *await_answer(transport_channel *channel) {
    return receive_queue_await(&channel->links->sockets->queue, channel->members->communicator_id,
                               MESSAGE_FROM_HPD, WATCHDOG_NO_PEER, channel->watchdog);
}

static bool take_grant(transport_channel *channel, const signature *call, const Hpd__Reply *answer,
                       round_limits *credit) {
    const Hpd__Grant *grant = answer->body_case == HPD__REPLY__BODY_GRANT ? answer->grant : NULL;
    bool needs_credit = call->kind != HPD__CALL__KIND__BARRIER;
    if (!grant || grant->bytes > MOST_GRANTED_BYTES ||
        grant->last_rank >= channel->links->world_size ||
        (needs_credit && (grant->bytes == 0 || grant->window == 0)))
        return FAIL(channel->watchdog->why, "had no credit from hpd");
    credit->bytes = grant->bytes;
    credit->window = (int)min_i64(grant->window, TRANSPORT_MAX_WINDOW);
    bool was_last = grant->last_rank == channel->members->ranks[channel->members->self];
    watchdog_end_wait(channel->watchdog, was_last ? WATCHDOG_NO_PEER : (int32_t)grant->last_rank);
    channel->watchdog->is_first_round = false;
    return true;
}

static bool broker_begin_call(transport_channel *channel, const signature *call,
                              round_limits *limits) {
    broker_channel *self = (broker_channel *)channel;
    self->sequence = call->sequence;
    self->has_posted = false;
    Hpd__Call offered = signature_to_call(call);
    Hpd__Offer offer = HPD__OFFER__INIT;
    offer.generation = channel->links->generation;
    offer.communicator_id = channel->members->communicator_id;
    offer.call = &offered;
    if (!send_request(channel, WIRE_REQUEST(OFFER, offer, &offer), &(message_payload){0}))
        return false;
    received_message *answer = await_answer(channel);
    bool is_granted = answer && take_grant(channel, call, answer->header, limits);
    received_message_destroy(answer);
    self->credit = *limits;
    return is_granted;
}

static bool broker_post(transport_channel *channel, const outgoing_round *round) {
    ((broker_channel *)channel)->has_posted = true;
    return message_channel_post(channel, round, broker_socket_send_piece);
}

static bool broker_end_call(transport_channel *channel, bool has_failed) {
    const broker_channel *self = (broker_channel *)channel;
    Hpd__Finish finish = HPD__FINISH__INIT;
    finish.communicator_id = channel->members->communicator_id;
    finish.sequence = self->sequence;
    finish.member = (uint32_t)channel->members->self;
    if (self->has_posted && !has_failed)
        has_failed =
            !send_request(channel, WIRE_REQUEST(FINISH, finish, &finish), &(message_payload){0});
    return message_channel_end_call(channel, has_failed);
}

/* A peer sends nothing before the Grant, so only hpd knows whether it has offered a call. */
static bool broker_probe(transport_channel *channel, int32_t member, uint64_t sequence,
                         uint64_t round, bool *has_begun) {
    (void)member;
    (void)round;
    Hpd__Probe probe = HPD__PROBE__INIT;
    probe.generation = channel->links->generation;
    probe.communicator_id = channel->members->communicator_id;
    probe.sequence = sequence;
    Hpd__Reply *answer =
        control_call(channel->watchdog->control, WIRE_REQUEST(PROBE, probe, &probe),
                     HPD__REPLY__BODY_DONE, channel->watchdog->why);
    if (!answer)
        return false;
    *has_begun = !answer->done->is_held;
    wire_free(answer);
    return true;
}

/* A call that hpd computes, cut into chunks of the granted size. */
typedef struct chunk_stream {
    transport_channel *channel;
    const signature *call;
    const void *const *subtrees;
    int subtree_count;
    void *output;
    size_t element_size;
    int64_t chunk_length;
} chunk_stream;

static span chunk_of(const chunk_stream *s, int64_t index) {
    return span_piece((span){.count = s->call->count}, s->chunk_length, index);
}

static bool send_chunk(const chunk_stream *s, int64_t index) {
    span elements = chunk_of(s, index);
    round_item items[TREE_MAX_SUBTREES];
    for (int i = 0; i < s->subtree_count; i++)
        items[i] = (round_item){.data = (const char *)s->subtrees[i] +
                                        (size_t)elements.first * s->element_size,
                                .bytes = (size_t)elements.count * s->element_size};
    message_payload payload = {.items = items,
                               .count = (size_t)s->subtree_count,
                               .in_flight = &((message_channel *)s->channel)->in_flight};
    Hpd__Chunk chunk = HPD__CHUNK__INIT;
    chunk.communicator_id = s->channel->members->communicator_id;
    chunk.sequence = s->call->sequence;
    chunk.member = (uint32_t)s->channel->members->self;
    chunk.index = (uint64_t)index;
    return send_request(s->channel, WIRE_REQUEST(CHUNK, chunk, &chunk), &payload);
}

/* The result may overwrite its own terms: hpd could not have sent it before it had them all. */
static bool receive_sum(const chunk_stream *s, int64_t index) {
    received_message *sum = await_answer(s->channel);
    if (!sum)
        return false;
    watchdog_end_wait(s->channel->watchdog, WATCHDOG_NO_PEER);
    span elements = chunk_of(s, index);
    size_t bytes = (size_t)elements.count * s->element_size;
    bool has_result = signature_gives_result_to(s->call, s->channel->members->self);
    bool is_expected = sum->header->body_case == HPD__REPLY__BODY_SUM &&
                       sum->header->sum->index == (uint64_t)index &&
                       sum->frame_count == has_result &&
                       (!has_result || zmq_msg_size(sum->frames) == bytes);
    if (is_expected && has_result)
        memcpy((char *)s->output + (size_t)elements.first * s->element_size,
               zmq_msg_data(sum->frames), bytes);
    received_message_destroy(sum);
    return is_expected || FAIL(s->channel->watchdog->why,
                               "had something other than chunk %" PRId64 " from hpd", index);
}

static bool broker_can_compute(const signature *call) {
    return call->kind == HPD__CALL__KIND__BARRIER || signature_is_summed(call);
}

static bool broker_compute(transport_channel *channel, const signature *call,
                           const void *const *subtrees, void *output) {
    if (call->kind == HPD__CALL__KIND__BARRIER)
        return true; /* the Grant has shown that all members have come */
    round_limits credit = ((broker_channel *)channel)->credit;
    span own = signature_terms_of(call, channel->members->count, channel->members->self);
    span own_subtrees[TREE_MAX_SUBTREES];
    size_t element_size = dtype_size(call->dtype);
    chunk_stream s = {.channel = channel,
                      .call = call,
                      .subtrees = subtrees,
                      .subtree_count = tree_split(own, call->terms, own_subtrees),
                      .output = output,
                      .element_size = element_size,
                      .chunk_length = max_i64((int64_t)(credit.bytes / element_size), 1)};
    int64_t count = divide_up(call->count, s.chunk_length);
    for (int64_t received = 0, sent = 0; received < count; received++) {
        for (; sent < min_i64(count, received + credit.window); sent++)
            if (!send_chunk(&s, sent))
                return false;
        if (!receive_sum(&s, received))
            return false;
    }
    return true;
}

const transport BROKER_TRANSPORT = {
    .limits = {.bytes = MOST_GRANTED_BYTES, .window = TRANSPORT_MAX_WINDOW},
    .compares_calls = true,
    .can_connect = broker_can_connect,
    .open = broker_open,
    .close = message_channel_close,
    .begin_call = broker_begin_call,
    .end_call = broker_end_call,
    .post = broker_post,
    .receive = message_channel_receive,
    .take = message_channel_take,
    .probe = broker_probe,
    .can_compute = broker_can_compute,
    .compute = broker_compute,
};
