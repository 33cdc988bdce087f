/* Messages into a collective on the TCP and broker transports. In place of their sockets, each
 * message that is sent gets the answer of a peer that makes the same call, or of hpd, and the tape
 * spoils some of those. */
#include <string.h>

#include "comm/collectives/communicator.h"
#include "comm/transport/broker/broker_socket.h"
#include "comm/transport/tcp/tcp_sockets.h"
#include "common/program/must.h"
#include "fuzz.h"
#include "tape.h"

enum { MOST_MEMBERS = 4, MOST_CALLS = 3, SPOILED_FROM = 0xc0, LONGEST_FRAME = 64 };

typedef struct fake_sockets {
    socket_set base; /* of which only the queue is used */
    void *sender;
    void *receiver;
    tape *input;
} fake_sockets;

bool socket_set_flush(socket_set *self, atomic_uint *in_flight, bool has_failed,
                      watchdog *waiting) {
    (void)self;
    (void)in_flight;
    (void)waiting;
    return !has_failed;
}

/* Protobuf merges a message with what follows it, so that changes some fields. */
static void send_header(fake_sockets *self, Hpd__Reply *reply, bool is_spoiled) {
    packed header = wire_pack_reply(reply);
    if (is_spoiled) {
        packed changes = tape_bytes_of(self->input, &hpd__reply__descriptor);
        header.data = must(realloc(header.data, header.size + changes.size));
        memcpy(header.data + header.size, changes.data, changes.size);
        header.size += changes.size;
        free(changes.data);
    }
    zmq_send(self->sender, header.data, header.size, ZMQ_SNDMORE);
    free(header.data);
}

static void send_frames(fake_sockets *self, const message_payload *payload, size_t most,
                        bool is_spoiled) {
    for (size_t i = 0; i < payload->count && most > 0; i++) {
        if (payload->items[i].member != payload->member)
            continue;
        uint8_t other[LONGEST_FRAME];
        round_item sent = payload->items[i];
        if (is_spoiled)
            sent = (round_item){.data = other, .bytes = tape_below(self->input, sizeof other)};
        for (size_t byte = 0; is_spoiled && byte < sent.bytes; byte++)
            other[byte] = tape_byte(self->input);
        zmq_send(self->sender, sent.data, sent.bytes, ZMQ_SNDMORE);
        most--;
    }
}

static void answer(fake_sockets *self, Hpd__Reply *reply, const message_payload *payload,
                   size_t most_frames) {
    uint8_t choice = tape_byte(self->input);
    send_header(self, reply, choice >= SPOILED_FROM && choice % 2 == 0);
    send_frames(self, payload, most_frames, choice >= SPOILED_FROM && choice % 2 == 1);
    zmq_send(self->sender, "", 0, 0); /* an end, which is taken off again */
    received_message *arrived;
    REQUIRE(received_message_read(self->receiver, &arrived), "");
    if (!arrived)
        return;
    zmq_msg_close(&arrived->frames[--arrived->frame_count]);
    bool is_piece = arrived->header->body_case == HPD__REPLY__BODY_PIECE;
    arrived->from = is_piece ? (int64_t)arrived->header->piece->from : MESSAGE_FROM_HPD;
    receive_queue_add(&self->base.queue, arrived);
}

bool tcp_sockets_send_piece(socket_set *sockets, uint32_t rank, Hpd__Piece *header,
                            const message_payload *payload, failure *why) {
    (void)rank;
    (void)why;
    Hpd__Piece mirrored = *header;
    mirrored.from = header->to;
    mirrored.to = header->from;
    answer((fake_sockets *)sockets, WIRE_REPLY(PIECE, piece, &mirrored), payload, SIZE_MAX);
    return true;
}

bool broker_socket_send_piece(socket_set *sockets, uint32_t rank, Hpd__Piece *header,
                              const message_payload *payload, failure *why) {
    return tcp_sockets_send_piece(sockets, rank, header, payload, why);
}

bool broker_socket_send_request(socket_set *sockets, Hpd__Request *request,
                                const message_payload *payload, failure *why) {
    (void)why;
    fake_sockets *self = (fake_sockets *)sockets;
    Hpd__Grant grant = HPD__GRANT__INIT;
    Hpd__Sum sum = HPD__SUM__INIT;
    if (request->body_case == HPD__REQUEST__BODY_OFFER) {
        grant.bytes = 1 + tape_byte(self->input);
        grant.window = 1 + tape_below(self->input, 2 * TRANSPORT_MAX_WINDOW);
        answer(self, WIRE_REPLY(GRANT, grant, &grant), payload, 0);
    } else if (request->body_case == HPD__REQUEST__BODY_CHUNK) {
        sum.index = request->chunk->index;
        answer(self, WIRE_REPLY(SUM, sum, &sum), payload, 1);
    }
    return true;
}

/* A call that the public functions would accept. `starts` has room for all the members. */
static collective choose_call(tape *input, int32_t members, int64_t *starts) {
    static const int64_t COUNTS[] = {0, 1, 5, 64, 40000};
    static const uint16_t DTYPES[] = {HPD__DTYPE__FLOAT32, HPD__DTYPE__BFLOAT16, HPD__DTYPE__INT64};
    signature call = {.kind = (uint16_t)tape_below(input, HPD__CALL__KIND__SEND),
                      .dtype = DTYPES[tape_below(input, COUNT_OF(DTYPES))],
                      .count = COUNTS[tape_below(input, COUNT_OF(COUNTS))]};
    if (call.kind >= HPD__CALL__KIND__ALL_REDUCE && call.kind <= HPD__CALL__KIND__REDUCE_SCATTER)
        call.terms = members;
    if (call.kind == HPD__CALL__KIND__BROADCAST)
        call.terms = 1;
    if (call.kind != HPD__CALL__KIND__REDUCE_SCATTER)
        call.root = (int32_t)tape_below(input, (uint32_t)members);
    size_t elements = (size_t)(call.count * members);
    collective made = {.signature = call,
                       .input = must_allocate(elements, dtype_size(call.dtype)),
                       .output = must_allocate(elements, dtype_size(call.dtype))};
    for (int32_t member = 0; member <= members; member++)
        starts[member] = member * call.count;
    if (call.kind == HPD__CALL__KIND__ALL_TO_ALL) {
        made.starts = starts;
        made.output_starts = starts;
    }
    return made;
}

static void make_calls(fake_sockets *remote, tape *input) {
    static const uint32_t RANKS[MOST_MEMBERS] = {0, 1, 2, 3};
    Hpd__Worker workers[MOST_MEMBERS];
    Hpd__Worker *listed[MOST_MEMBERS];
    for (uint32_t rank = 0; rank < MOST_MEMBERS; rank++) {
        workers[rank] = (Hpd__Worker){.shm_domain = rank, .host = tape_below(input, 2) ? "a" : "b"};
        listed[rank] = &workers[rank];
    }
    member_list members = {.route = tape_below(input, 2) ? HPD__ROUTE__BROKER : HPD__ROUTE__DIRECT,
                           .count = 2 + (int32_t)tape_below(input, MOST_MEMBERS - 1),
                           .ranks = RANKS};
    members.self = (int32_t)tape_below(input, (uint32_t)members.count);
    transport_links over = {.sockets = &remote->base,
                            .workers = listed,
                            .between_domains = members.route,
                            .world_size = (uint32_t)members.count};
    communicator_set *all = must(communicator_set_create(&over, NULL, members.count, 1, 0));
    communicator *own = must(communicator_set_add(all, &members, &(failure){""}));
    for (int i = 0; i < MOST_CALLS && input->left > 0; i++) {
        int64_t starts[MOST_MEMBERS + 1];
        collective call = choose_call(input, members.count, starts);
        REQUIRE(communicator_run(own, &call) || *all->why.text, "a failure has no cause");
        free((void *)call.input);
        free(call.output);
    }
    communicator_set_close(all);
    communicator_set_release(all);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static fake_sockets only;
    if (!only.sender) {
        void *zmq = zmq_ctx_new();
        only.sender = zmq_socket(zmq, ZMQ_PAIR);
        only.receiver = zmq_socket(zmq, ZMQ_PAIR);
        zmq_bind(only.receiver, "inproc://peers");
        zmq_connect(only.sender, "inproc://peers");
    }
    only.input = &(tape){.next = data, .left = size};
    receive_queue_init(&only.base.queue);
    make_calls(&only, only.input);
    receive_queue_destroy(&only.base.queue);
    return 0;
}
