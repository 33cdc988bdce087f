/* Sends requests to hpd's broker, accepts its answers, and reports a connection that breaks. */
#include "comm/transport/broker/broker_socket.h"

#include "comm/control/fork_guard.h"
#include "common/wire/socket.h"

typedef struct broker_socket {
    socket_set base; /* its `inbound` and `events` are the connection's socket and monitor */
    dealer connection;
} broker_socket;

static bool accept_answer(socket_set *sockets, received_message *arrived) {
    const Hpd__Reply *header = arrived->header;
    switch (header->body_case) {
    case HPD__REPLY__BODY_GRANT:
        arrived->communicator_id = header->grant->communicator_id;
        return true;
    case HPD__REPLY__BODY_SUM:
        arrived->communicator_id = header->sum->communicator_id;
        return true;
    case HPD__REPLY__BODY_REFUSAL:
        control_break_link(sockets->config.control, header->refusal->reason);
        return false;
    default:
        return false;
    }
}

static void check_connection(socket_set *sockets) {
    dealer *connection = &((broker_socket *)sockets)->connection;
    dealer_news news = dealer_take_news(connection);
    fork_guard_add(news.connection);
    if (!news.has_closed && !*news.refusal.text)
        return;
    failure why;
    failure_format(&why, "hpd at %s %s", connection->daemon->endpoint,
                   *news.refusal.text ? news.refusal.text
                                      : "closed the connection: it has stopped or died");
    control_break_link(sockets->config.control, why.text);
}

static void close_connection(socket_set *sockets, double linger) {
    (void)linger;
    wire_close(sockets->inbound, sockets->events);
}

socket_set *broker_socket_open(const socket_config *config, const contact *daemon, failure *why) {
    static const socket_handlers HANDLERS = {
        .accept = accept_answer, .serve_events = check_connection, .close = close_connection};
    broker_socket *self = socket_set_create(sizeof *self, config, &HANDLERS, why);
    if (!self)
        return NULL;
    bool is_open = dealer_open(&self->connection, config->zmq, daemon, why);
    self->base.inbound = self->connection.socket;
    self->base.events = self->connection.monitor;
    return socket_set_start(&self->base, is_open, why);
}

bool broker_socket_send_request(socket_set *sockets, Hpd__Request *request,
                                const message_payload *payload, failure *why) {
    Hpd__RankSlot sender = sockets->config.member->rank_slot;
    request->rank_slot = &sender;
    return socket_set_send(sockets, &sockets->inbound, wire_pack_request(request), payload, why);
}

bool broker_socket_send_piece(socket_set *sockets, uint32_t rank, Hpd__Piece *header,
                              const message_payload *payload, failure *why) {
    (void)rank;
    header->secret = sockets->config.member->generation->secret;
    return broker_socket_send_request(sockets, WIRE_REQUEST(PIECE, piece, header), payload, why);
}
