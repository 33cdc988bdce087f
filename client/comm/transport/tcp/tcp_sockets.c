/* Listens for peers over TCP, connects to them, and sends them messages. */
#include "comm/transport/tcp/tcp_sockets.h"

#include <errno.h>
#include <string.h>

#include "comm/control/fork_guard.h"
#include "comm/transport/tcp/authentication.h"
#include "comm/transport/tcp/tcp_sender.h"
#include "common/wire/socket.h"

typedef struct tcp_sockets {
    socket_set base;      /* its `events` are the requests for authentication */
    tcp_sender senders[]; /* by rank */
} tcp_sockets;

static void authenticate_peers(socket_set *sockets) {
    authentication_serve(sockets->events, sockets->config.member->generation);
}

static void close_sockets(socket_set *sockets, double linger) {
    wire_close(sockets->inbound, NULL);
    zap_close(sockets->events);
    for (size_t rank = 0; rank < sockets->config.member->generation->n_members; rank++)
        tcp_sender_close(&((tcp_sockets *)sockets)->senders[rank], linger);
}

static bool bind_in_range(void *socket, const char *address, const int ports[2], failure *why) {
    bool is_ipv6 = strchr(address, ':') != NULL;
    phrase host = is_ipv6 ? phrase_format("[%s]", address) : phrase_format("%s", address);
    wire_set_option(socket, ZMQ_IPV6, is_ipv6);
    wire_set_option(socket, ZMQ_BACKLOG, WIRE_MAX_WORLD_SIZE);
    for (int port = ports[0]; port <= ports[1]; port++)
        if (zmq_bind(socket, phrase_format("tcp://%s:%d", host.text, port).text) == 0)
            return true;
    if (ports[0] == 0)
        return FAIL(why, "cannot listen on %s: %s", address, zmq_strerror(errno));
    return FAIL(why, "cannot listen on %s at any port from %d to %d (HP_PORTS): %s", address,
                ports[0], ports[1], zmq_strerror(errno));
}

/* ZeroMQ names the descriptor on which it listens only to a monitor. */
static bool listen_in_range(void *zmq, void *socket, const char *address, const int ports[2],
                            failure *why) {
    void *monitor = wire_monitor(zmq, socket, ZMQ_EVENT_LISTENING, why);
    if (!monitor)
        return false;
    bool is_bound = bind_in_range(socket, address, ports, why);
    wire_event listening;
    if (wire_next_event(monitor, &listening))
        fork_guard_add(listening.value);
    zmq_socket_monitor(socket, NULL, 0);
    zmq_close(monitor);
    return is_bound;
}

socket_set *tcp_sockets_open(const socket_config *config, const char *address, const int ports[2],
                             phrase *endpoint, failure *why) {
    static const socket_handlers HANDLERS = {.serve_events = authenticate_peers,
                                             .close = close_sockets};
    const Hpd__Generation *generation = config->member->generation;
    size_t size = sizeof(tcp_sockets) + generation->n_members * sizeof(tcp_sender);
    socket_set *self = socket_set_create(size, config, &HANDLERS, why);
    if (!self)
        return NULL;
    self->inbound = wire_socket(config->zmq, ZMQ_PULL, why);
    self->events = self->inbound ? zap_open(config->zmq, why) : NULL;
    if (self->events)
        authentication_require(self->inbound, generation, config->keys);
    bool is_bound =
        self->events && listen_in_range(config->zmq, self->inbound, address, ports, why);
    if (is_bound)
        zmq_getsockopt(self->inbound, ZMQ_LAST_ENDPOINT, endpoint->text,
                       &(size_t){sizeof endpoint->text});
    return socket_set_start(self, is_bound, why);
}

bool tcp_sockets_connect(socket_set *sockets, uint32_t rank, const char *endpoint, failure *why) {
    const socket_config *config = &sockets->config;
    tcp_sender *sender = &((tcp_sockets *)sockets)->senders[rank];
    tcp_sender_close(sender, 0);
    if (!tcp_sender_open(sender, config->zmq, why))
        return false;
    wire_set_option(sender->socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (!authentication_offer(sender->socket, config->member->generation, config->keys, rank))
        return FAIL(why, "has no key for a link to rank %u", rank);
    return zmq_connect(sender->socket, endpoint) == 0 ||
           FAIL(why, "cannot connect to rank %u at %s: %s", rank, endpoint, zmq_strerror(errno));
}

bool tcp_sockets_send_piece(socket_set *sockets, uint32_t rank, Hpd__Piece *header,
                            const message_payload *payload, failure *why) {
    header->secret = sockets->config.member->generation->secret;
    return socket_set_send(sockets, &((tcp_sockets *)sockets)->senders[rank].socket,
                           wire_pack_reply(WIRE_REPLY(PIECE, piece, header)), payload, why);
}
