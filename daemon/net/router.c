/* Receives on hpd's ROUTER socket, and finds out which connections have closed.
 *
 * ZeroMQ's descriptor only says that something has changed, and a send can swallow that signal.
 * So the sockets are drained before every sleep of the loop, and the descriptors only wake it. */
#include "daemon/net/router.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/array.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/text/text.h"
#include "daemon/net/send_queue.h"
#include "daemon/net/socket_lock.h"

enum {
    MESSAGES_PER_TURN = 16, /* then timers and signals get theirs */
    QUEUED_PER_PEER = 32,   /* in each direction, inside ZeroMQ */
    RETRY_MS = 4,
    PROBES = 16,
    LISTEN_BACKLOG = 4096
};

/* A peer whose descriptor was closed. Descriptors are reused at once, so only a send that fails
 * proves it gone, and the socket may take a moment to know. */
typedef struct closed_peer {
    peer_id peer;
    int probes_left;
} closed_peer;

struct router {
    router_handlers handlers;
    void *zmq;
    void *socket;
    void *monitor;
    void *zap_handler;
    int64_t connections;
    send_queue send_queue;
    list socket_locks;
    list closed_peers;
    peer_id *peer_by_descriptor;
    size_t descriptor_count;
    uv_poll_t socket_poll;
    uv_poll_t monitor_poll;
    uv_poll_t zap_poll;
    uv_prepare_t before_sleep;
    uv_idle_t stay_awake;
    uv_timer_t retry;
};

static void remember_descriptor(router *self, int descriptor, peer_id peer) {
    if (descriptor < 0)
        return;
    self->peer_by_descriptor = must(array_reserve(self->peer_by_descriptor, &self->descriptor_count,
                                                  (size_t)descriptor + 1, sizeof(peer_id)));
    self->peer_by_descriptor[descriptor] = peer;
}

static void note_disconnect(router *self, int descriptor) {
    if ((size_t)descriptor >= self->descriptor_count || self->peer_by_descriptor[descriptor] == 0)
        return;
    closed_peer *added = must_allocate(1, sizeof *added);
    *added = (closed_peer){.peer = self->peer_by_descriptor[descriptor], .probes_left = PROBES};
    list_append(&self->closed_peers, added);
}

static void follow_connections(router *self) {
    for (wire_event event; wire_next_event(self->monitor, &event);) {
        self->connections += event.kind == ZMQ_EVENT_ACCEPTED ? 1 : -1;
        if (event.kind == ZMQ_EVENT_DISCONNECTED)
            note_disconnect(self, event.value);
    }
}

static zap_status authenticate(void *user, const zap_request *request, phrase *credential) {
    router *self = user;
    follow_connections(self); /* so that this one is counted */
    return self->handlers.on_caller(self->handlers.user, request, credential);
}

int64_t router_count_connections(const router *self) {
    return self->connections;
}

static void probe_closed_peers(router *self) {
    Hpd__Done done = HPD__DONE__INIT;
    packed probe = wire_pack_reply(WIRE_REPLY(DONE, done, &done));
    must(probe.data);
    for (size_t i = self->closed_peers.count; i-- > 0;) {
        closed_peer *probed = self->closed_peers.items[i];
        size_t lost_before = self->send_queue.lost.count;
        send_queue_send(&self->send_queue, probed->peer, probe, NULL);
        if (self->send_queue.lost.count > lost_before || --probed->probes_left == 0) {
            free(probed);
            list_remove(&self->closed_peers, i, 1);
        }
    }
    free(probe.data);
}

static void report_losses(router *self) {
    list *lost = &self->send_queue.lost;
    /* The handler's own sends can lengthen the list. */
    for (size_t i = 0; i < lost->count; i++)
        self->handlers.on_lost(self->handlers.user, *(peer_id *)lost->items[i]);
    list_clear(lost, free);
}

/* ZeroMQ drops the messages of a connection whose id is in use, and would give one that reuses an
 * id the replies to its predecessor. So a client may not choose its id, and is told so. */
static void refuse_own_routing_id(router *self, zmq_msg_t *id) {
    Hpd__Refusal refusal = HPD__REFUSAL__INIT;
    refusal.reason = "hpd assigns the routing ids; leave ZMQ_ROUTING_ID unset";
    packed reply = wire_pack_reply(WIRE_REPLY(REFUSAL, refusal, &refusal));
    must(reply.data);
    if (TEMP_FAILURE_RETRY(zmq_msg_send(id, self->socket, ZMQ_DONTWAIT | ZMQ_SNDMORE)) >= 0)
        TEMP_FAILURE_RETRY(zmq_send(self->socket, reply.data, reply.size, ZMQ_DONTWAIT));
    free(reply.data);
}

static bool take_message(router *self) {
    frames message;
    if (!wire_receive(self->socket, &message))
        return false;
    peer_id peer = send_queue_peer(&message.parts[0]);
    const char *credential = message.count > 1 ? zmq_msg_gets(&message.parts[1], "User-Id") : NULL;
    if (peer != 0 && credential) {
        remember_descriptor(self, zmq_msg_get(&message.parts[1], ZMQ_SRCFD), peer);
        self->handlers.on_message(self->handlers.user, peer, credential, &message.parts[1],
                                  message.count - 1);
    } else if (peer == 0) {
        refuse_own_routing_id(self, &message.parts[0]);
    }
    wire_close_frames(&message);
    return true;
}

static void on_retry(uv_timer_t *timer) {
    router *self = timer->data;
    send_queue_flush(&self->send_queue);
    probe_closed_peers(self);
}

static void on_idle(uv_idle_t *idle) {
    (void)idle;
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)poll;
    (void)status;
    (void)events;
}

/* Nothing else uses the ZAP handler's socket, so its descriptor can be trusted. */
static void on_zap_request(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    router *self = poll->data;
    zap_serve(self->zap_handler, authenticate, self);
}

static void on_before_sleep(uv_prepare_t *prepare) {
    router *self = prepare->data;
    follow_connections(self);
    bool drained = false;
    for (int taken = 0; !drained && taken < MESSAGES_PER_TURN; taken++) {
        report_losses(self);
        drained = !take_message(self);
    }
    if (drained)
        uv_idle_stop(&self->stay_awake);
    else
        uv_idle_start(&self->stay_awake, on_idle);
    bool has_retries = self->send_queue.backlogs.count > 0 || self->closed_peers.count > 0;
    if (has_retries && !uv_is_active((uv_handle_t *)&self->retry))
        uv_timer_start(&self->retry, on_retry, RETRY_MS, 0);
}

static void wake_on(uv_loop_t *loop, uv_poll_t *poll, void *socket, uv_poll_cb take) {
    uv_poll_init(loop, poll, wire_descriptor(socket));
    uv_poll_start(poll, UV_READABLE, take);
}

static bool open_sockets(router *self, failure *why) {
    self->zmq = must(zmq_ctx_new());
    self->zap_handler = zap_open(self->zmq, why);
    self->socket = self->zap_handler ? wire_socket(self->zmq, ZMQ_ROUTER, why) : NULL;
    if (!self->socket)
        return false;
    wire_set_option(self->socket, ZMQ_ROUTER_MANDATORY, 1);
    wire_set_option(self->socket, ZMQ_RCVHWM, QUEUED_PER_PEER);
    wire_set_option(self->socket, ZMQ_SNDHWM, QUEUED_PER_PEER);
    wire_set_option(self->socket, ZMQ_BACKLOG, LISTEN_BACKLOG);
    self->send_queue.socket = self->socket;
    self->monitor =
        wire_monitor(self->zmq, self->socket, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED, why);
    return self->monitor != NULL;
}

router *router_open(uv_loop_t *loop, const router_handlers *handlers, failure *why) {
    router *self = must_allocate(1, sizeof *self);
    self->handlers = *handlers;
    if (!open_sockets(self, why)) {
        router_close(self);
        return NULL;
    }
    wake_on(loop, &self->socket_poll, self->socket, on_readable);
    wake_on(loop, &self->monitor_poll, self->monitor, on_readable);
    wake_on(loop, &self->zap_poll, self->zap_handler, on_zap_request);
    self->zap_poll.data = self;
    zap_serve(self->zap_handler, authenticate,
              self); /* a socket signals only after a read has failed */
    uv_idle_init(loop, &self->stay_awake);
    uv_timer_init(loop, &self->retry);
    uv_prepare_init(loop, &self->before_sleep);
    self->retry.data = self;
    self->before_sleep.data = self;
    uv_prepare_start(&self->before_sleep, on_before_sleep);
    return self;
}

bool router_listen(router *self, const char *address, const policy *rules, failure *why) {
    socket_lock *lock = socket_lock_acquire(address, why);
    if (!lock)
        return false;
    list_append(&self->socket_locks, lock);
    wire_set_option(self->socket, ZMQ_IPV6, strchr(address, '[') || strstr(address, "://*:"));
    policy_guard(rules, self->socket, address);
    if (zmq_bind(self->socket, address) != 0)
        return FAIL(why, "cannot listen on %s: %s", address, zmq_strerror(errno));
    phrase bound;
    zmq_getsockopt(self->socket, ZMQ_LAST_ENDPOINT, bound.text, &(size_t){sizeof bound.text});
    log_line(LOG_LEVEL_INFO, "listening on %s", bound.text);
    return true;
}

void router_send(router *self, peer_id peer, packed header, zmq_msg_t *payload) {
    send_queue_send(&self->send_queue, peer, header, payload);
}

void router_refuse(router *self, peer_id peer, uint64_t request_id, const char *reason) {
    update refusal = {0};
    update_send_refusal(&refusal, peer, request_id, reason);
    router_send(self, peer, ((update_message *)refusal.messages.items[0])->reply, NULL);
    update_clear(&refusal);
}

void router_close(router *self) {
    if (!self)
        return;
    send_queue_clear(&self->send_queue);
    wire_close(self->socket, self->monitor);
    zap_close(self->zap_handler);
    TEMP_FAILURE_RETRY(zmq_ctx_term(self->zmq));
    list_clear(&self->socket_locks, socket_lock_release);
    list_clear(&self->closed_peers, free);
    free(self->peer_by_descriptor);
    free(self);
}
