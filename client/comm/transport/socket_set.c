/* Shares the sockets between threads under one lock. */
#include "comm/transport/socket_set.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "comm/control/fork_guard.h"
#include "comm/transport/futex.h"
#include "comm/transport/tcp/authentication.h"
#include "comm/transport/tcp/tcp_sender.h"
#include "common/system/resource_limits.h"
#include "common/wire/socket.h"
#include "runtime/thread.h"

enum { SMALLEST_LOAN = 16384, MILLISECONDS = 1000 };

struct switchboard {
    socket_config config;
    inbox inbox;
    bool is_brokered;
    int wake;
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t stopping;

    pthread_mutex_t lock; /* over the sockets, which are NULL once they are closed */
    dealer broker;        /* on the broker route, where it is the inbound socket and also sends */
    void *inbound;
    void *gate;        /* on the direct route */
    outlet outbound[]; /* by rank */
};

/* False if it is for no lane. */
static bool address_delivery(switchboard *self, delivery *arrived) {
    const Hpd__Reply *header = arrived->header;
    arrived->from = INBOX_FROM_HPD;
    if (header->body_case == HPD__REPLY__BODY_PIECE) {
        arrived->communicator_id = header->piece->communicator_id;
        arrived->from = header->piece->from;
        return header->piece->secret == self->config.member->generation->secret;
    }
    if (!self->is_brokered)
        return false;
    if (header->body_case == HPD__REPLY__BODY_REFUSAL)
        control_break_link(self->config.control, header->refusal->reason);
    if (header->body_case == HPD__REPLY__BODY_GRANT)
        arrived->communicator_id = header->grant->communicator_id;
    if (header->body_case == HPD__REPLY__BODY_SUM)
        arrived->communicator_id = header->sum->communicator_id;
    return header->body_case == HPD__REPLY__BODY_GRANT || header->body_case == HPD__REPLY__BODY_SUM;
}

/* A socket's descriptor tells only of changes, and a send can swallow that. So this follows every
 * wake-up and every send on the inbound socket. */
static void sort_arrivals(switchboard *self) {
    for (delivery *arrived; delivery_receive(self->inbound, &arrived);) {
        if (arrived && address_delivery(self, arrived))
            inbox_add(&self->inbox, arrived);
        else
            delivery_destroy(arrived);
    }
}

static void watch_broker(switchboard *self) {
    dealer_news news = dealer_take_news(&self->broker);
    fork_guard_add(news.connection);
    if (!news.has_closed && !*news.refusal.text)
        return;
    failure why;
    failure_format(&why, "hpd at %s %s", self->broker.daemon->endpoint,
                   *news.refusal.text ? news.refusal.text
                                      : "closed the connection: it has stopped or died");
    control_break_link(self->config.control, why.text);
}

static void *serve(void *argument) {
    switchboard *self = argument;
    pthread_mutex_lock(&self->lock);
    struct pollfd watched[] = {
        {.fd = self->wake, .events = POLLIN},
        {.fd = wire_descriptor(self->inbound), .events = POLLIN},
        {.fd = wire_descriptor(self->is_brokered ? self->broker.monitor : self->gate),
         .events = POLLIN}};
    while (watched[0].revents == 0) {
        sort_arrivals(self);
        if (self->is_brokered)
            watch_broker(self);
        else
            gate_serve(self->gate, self->config.member->generation);
        pthread_mutex_unlock(&self->lock);
        poll(watched, COUNT_OF(watched), -1);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void close_inbound(switchboard *self, double linger) {
    if (self->inbound)
        wire_set_option(self->inbound, ZMQ_LINGER, (int)(linger * MILLISECONDS));
    wire_close(self->inbound, self->broker.monitor);
    self->inbound = NULL;
    self->broker = (dealer){0};
}

static void stop(switchboard *self, double linger) {
    pthread_mutex_lock(&self->stopping);
    if (self->has_thread) {
        eventfd_write(self->wake, 1);
        pthread_join(self->thread, NULL);
        self->has_thread = false;
    }
    pthread_mutex_lock(&self->lock);
    close_inbound(self, linger);
    zap_close(self->gate);
    self->gate = NULL;
    for (size_t rank = 0; rank < self->config.member->generation->n_members; rank++)
        outlet_close(&self->outbound[rank], linger);
    pthread_mutex_unlock(&self->lock);
    pthread_mutex_unlock(&self->stopping);
}

void socket_set_close(switchboard *self, double linger) {
    if (!self)
        return;
    stop(self, linger);
    if (self->wake >= 0)
        close(self->wake);
    inbox_destroy(&self->inbox);
    pthread_mutex_destroy(&self->lock);
    pthread_mutex_destroy(&self->stopping);
    free(self);
}

static switchboard *create(const socket_config *config, failure *why) {
    switchboard *self =
        calloc(1, sizeof *self + config->member->generation->n_members * sizeof(outlet));
    if (!self) {
        failure_format(why, "is out of memory for its links");
        return NULL;
    }
    self->config = *config;
    inbox_init(&self->inbox);
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_init(&self->stopping, NULL);
    self->wake = eventfd(0, EFD_CLOEXEC);
    return self;
}

/* Closes it and gives NULL, unless it `has_sockets` and gets its thread. */
static switchboard *start(switchboard *self, bool has_sockets, failure *why) {
    self->has_thread =
        has_sockets && self->wake >= 0 && thread_start(&self->thread, "hp-links", serve, self);
    if (self->has_thread)
        return self;
    if (has_sockets)
        failure_format(why, "cannot start a thread for its links%s",
                       resource_describe_memory_limits().text);
    socket_set_close(self, 0);
    return NULL;
}

switchboard *switchboard_open_broker(const socket_config *config, const contact *daemon,
                                     failure *why) {
    switchboard *self = create(config, why);
    if (!self)
        return NULL;
    bool is_open = dealer_open(&self->broker, config->zmq, daemon, why);
    self->is_brokered = true;
    self->inbound = self->broker.socket;
    return start(self, is_open, why);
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

switchboard *switchboard_open_direct(const socket_config *config, const char *address,
                                     const int ports[2], phrase *endpoint, failure *why) {
    switchboard *self = create(config, why);
    if (!self)
        return NULL;
    self->inbound = wire_socket(config->zmq, ZMQ_PULL, why);
    self->gate = self->inbound ? zap_open(config->zmq, why) : NULL;
    if (self->gate)
        gate_guard(self->inbound, config->member->generation, config->keys);
    bool is_bound = self->gate && listen_in_range(config->zmq, self->inbound, address, ports, why);
    if (is_bound)
        zmq_getsockopt(self->inbound, ZMQ_LAST_ENDPOINT, endpoint->text,
                       &(size_t){sizeof endpoint->text});
    return start(self, is_bound, why);
}

bool switchboard_connect(switchboard *self, uint32_t rank, const char *endpoint, failure *why) {
    outlet_close(&self->outbound[rank], 0);
    if (!outlet_open(&self->outbound[rank], self->config.zmq, why))
        return false;
    void *socket = self->outbound[rank].socket;
    wire_set_option(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (!gate_approach(socket, self->config.member->generation, self->config.keys, rank))
        return FAIL(why, "has no key for a link to rank %u", rank);
    return zmq_connect(socket, endpoint) == 0 ||
           FAIL(why, "cannot connect to rank %u at %s: %s", rank, endpoint, zmq_strerror(errno));
}

inbox *switchboard_inbox(switchboard *self) {
    return &self->inbox;
}

static void on_frame_returned(void *data, void *counter) {
    (void)data;
    atomic_uint *loans = counter;
    if (--*loans == 0)
        futex_wake(loans);
}

static bool send_frame(void *socket, const item *sent, atomic_uint *loans, bool more) {
    int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
    if (!loans || sent->bytes < SMALLEST_LOAN)
        return TEMP_FAILURE_RETRY(zmq_send(socket, sent->data, sent->bytes, flags)) >= 0;
    zmq_msg_t frame;
    if (zmq_msg_init_data(&frame, (void *)sent->data, sent->bytes, on_frame_returned, loans) != 0)
        return false;
    ++*loans;
    if (TEMP_FAILURE_RETRY(zmq_msg_send(&frame, socket, flags)) >= 0)
        return true;
    zmq_msg_close(&frame);
    return false;
}

static bool send_message(switchboard *self, void *const *socket, packed header, const cargo *load,
                         failure *why) {
    size_t left = 0;
    for (size_t i = 0; i < load->count; i++)
        left += load->items[i].member == load->member;
    pthread_mutex_lock(&self->lock);
    bool is_sent = wire_send(*socket, header, left > 0);
    for (const item *next = load->items; is_sent && left > 0; next++)
        if (next->member == load->member)
            is_sent = send_frame(*socket, next, load->loans, --left > 0);
    int error = errno;
    if (self->is_brokered && self->inbound)
        sort_arrivals(self);
    pthread_mutex_unlock(&self->lock);
    return is_sent || FAIL(why, "cannot send: %s", zmq_strerror(error));
}

bool switchboard_send_request(switchboard *self, Hpd__Request *request, const cargo *load,
                              failure *why) {
    Hpd__RankSlot rank_slot = self->config.member->rank_slot;
    request->rank_slot = &rank_slot;
    return send_message(self, &self->inbound, wire_pack_request(request), load, why);
}

bool switchboard_send_piece(switchboard *self, uint32_t rank, Hpd__Piece *sent, const cargo *load,
                            failure *why) {
    sent->secret = self->config.member->generation->secret;
    if (self->is_brokered)
        return switchboard_send_request(self, WIRE_REQUEST(PIECE, piece, sent), load, why);
    return send_message(self, &self->outbound[rank].socket,
                        wire_pack_reply(WIRE_REPLY(PIECE, piece, sent)), load, why);
}

/* ZeroMQ's own thread gives the frames back, and needs no peer for that once their socket is
 * closed. */
bool switchboard_recall(switchboard *self, atomic_uint *loans, bool has_failed, watch *waiting) {
    for (unsigned out = *loans; out > 0; out = *loans) {
        has_failed = has_failed || !watch_go_on(waiting, WATCH_NOBODY);
        if (has_failed)
            stop(self, 0);
        futex_wait(loans, out, WATCH_NAP_SECONDS);
    }
    watch_end(waiting, WATCH_NOBODY);
    return !has_failed;
}
