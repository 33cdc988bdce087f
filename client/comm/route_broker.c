/* The broker route: offers a reduction to hpd, then streams chunks within the credit granted. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/route.h"
#include "common/clock.h"
#include "common/dtype.h"
#include "common/wire_socket.h"

enum { RETURN_POLL_MICROSECONDS = 50 };

typedef struct broker_route {
    route base;
    route_config config;
    void *socket;
    void *monitor;
    uint64_t sequence;
    atomic_int_fast64_t frames_lent; /* that ZeroMQ sends straight from the caller's buffers */
} broker_route;

typedef struct transfer {
    broker_route *route;
    const collective *call;
    int64_t chunk_elements;
    int64_t window;
    failure *why;
} transfer;

static bool send_header(const transfer *t, Hpd__Request *request, bool more) {
    Hpd__Seat seat = t->route->config.member->seat;
    request->seat = &seat;
    return wire_send(t->route->socket, wire_pack_request(request), more) ||
           FAIL(t->why, "cannot send %s to hpd", t->call->label);
}

static bool send_offer(const transfer *t) {
    const collective *call = t->call;
    Hpd__Subtree subtrees[TREE_MAX_SUBTREES];
    Hpd__Subtree *pointers[TREE_MAX_SUBTREES];
    for (int i = 0; i < call->subtree_count; i++) {
        hpd__subtree__init(&subtrees[i]);
        subtrees[i].first = (uint64_t)call->subtrees[i].first;
        subtrees[i].count = (uint64_t)call->subtrees[i].count;
        pointers[i] = &subtrees[i];
    }
    Hpd__Offer offer = HPD__OFFER__INIT;
    offer.generation = t->route->config.member->generation->id;
    offer.sequence = t->route->sequence;
    offer.label = (char *)call->label;
    offer.dtype = (Hpd__Dtype)call->dtype;
    offer.count = (uint64_t)call->count;
    offer.terms = (uint64_t)call->terms;
    offer.n_subtrees = (size_t)call->subtree_count;
    offer.subtrees = pointers;
    return send_header(t, WIRE_REQUEST(OFFER, offer, &offer), false);
}

static size_t chunk_offset(const transfer *t, int64_t index) {
    return (size_t)min_i64(index * t->chunk_elements, t->call->count) * dtype_size(t->call->dtype);
}

static size_t chunk_bytes(const transfer *t, int64_t index) {
    return chunk_offset(t, index + 1) - chunk_offset(t, index);
}

static void on_frame_returned(void *data, void *route_pointer) {
    (void)data;
    ((broker_route *)route_pointer)->frames_lent--;
}

static bool lend_frame(broker_route *self, void *data, size_t bytes, bool more) {
    zmq_msg_t frame;
    if (zmq_msg_init_data(&frame, data, bytes, on_frame_returned, self) != 0)
        return false;
    self->frames_lent++;
    if (TEMP_FAILURE_RETRY(
            zmq_msg_send(&frame, self->socket, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0))) >= 0)
        return true;
    zmq_msg_close(&frame);
    return false;
}

static bool send_chunk(const transfer *t, int64_t index) {
    int count = t->call->subtree_count;
    Hpd__Chunk chunk = HPD__CHUNK__INIT;
    chunk.sequence = t->route->sequence;
    chunk.index = (uint64_t)index;
    if (!send_header(t, WIRE_REQUEST(CHUNK, chunk, &chunk), count > 0))
        return false;
    for (int i = 0; i < count; i++)
        if (!lend_frame(t->route, (char *)t->call->sums[i] + chunk_offset(t, index),
                        chunk_bytes(t, index), i + 1 < count))
            return FAIL(t->why, "cannot send %s to hpd", t->call->label);
    return true;
}

static bool await_message(const transfer *t, frames *message) {
    const route_config *config = &t->route->config;
    zmq_pollitem_t items[] = {{.socket = t->route->socket, .events = ZMQ_POLLIN},
                              {.socket = t->route->monitor, .events = ZMQ_POLLIN},
                              {.fd = control_alarm(config->control), .events = ZMQ_POLLIN}};
    /* hpd enforces the timeout, since it knows who is late. This is in case it does not. */
    double deadline = clock_monotonic() + config->timeout + config->member->lease;
    while (!wire_receive(t->route->socket, message)) {
        if (!control_check(config->control, t->why))
            return false;
        if (wire_next_disconnect(t->route->monitor, &(int){0}))
            return FAIL(t->why, "hpd at %s closed the connection during the reduction of %s",
                        config->daemon, t->call->label);
        double left = deadline - clock_monotonic();
        if (left <= 0)
            return FAIL(t->why, "hpd sent nothing of %s for %g s (HP_TIMEOUT)", t->call->label,
                        config->timeout);
        wire_poll(items, COUNT_OF(items), left);
    }
    return true;
}

/* The next reply that is not a mere sign of life. Unless it is NULL, close *message too. */
static Hpd__Reply *await_reply(const transfer *t, frames *message) {
    while (await_message(t, message)) {
        Hpd__Reply *reply = wire_read_reply(message, t->why);
        bool is_probe = reply && reply->body_case == HPD__REPLY__BODY_DONE;
        bool is_refusal = reply && reply->body_case == HPD__REPLY__BODY_REFUSAL;
        if (reply && !is_probe && !is_refusal)
            return reply;
        if (is_refusal)
            failure_format(t->why, "%s", reply->refusal->reason);
        wire_free(reply);
        wire_close_frames(message);
        if (!is_probe)
            break;
    }
    return NULL;
}

static bool receive_grant(transfer *t) {
    frames message;
    Hpd__Reply *reply = await_reply(t, &message);
    if (!reply)
        return false;
    if (reply->body_case == HPD__REPLY__BODY_GRANT &&
        reply->grant->sequence == t->route->sequence &&
        reply->grant->chunk_elements <= WIRE_MAX_REQUEST) {
        t->chunk_elements = (int64_t)reply->grant->chunk_elements;
        t->window = reply->grant->window;
    }
    wire_free(reply);
    wire_close_frames(&message);
    return (t->chunk_elements > 0 && t->window > 0) ||
           FAIL(t->why, "hpd did not answer the offer of %s with credit", t->call->label);
}

/* The sum may overwrite its own terms: hpd could not have sent it before it had them all. */
static bool receive_sum(const transfer *t, int64_t index) {
    frames message;
    Hpd__Reply *reply = await_reply(t, &message);
    if (!reply)
        return false;
    bool is_expected = reply->body_case == HPD__REPLY__BODY_SUM &&
                       reply->sum->sequence == t->route->sequence &&
                       reply->sum->index == (uint64_t)index && message.count == 2 &&
                       zmq_msg_size(&message.parts[1]) == chunk_bytes(t, index);
    if (is_expected)
        memcpy((char *)t->call->result + chunk_offset(t, index), zmq_msg_data(&message.parts[1]),
               chunk_bytes(t, index));
    wire_free(reply);
    wire_close_frames(&message);
    return is_expected || FAIL(t->why, "hpd sent something other than chunk %" PRId64 " of %s",
                               index, t->call->label);
}

static bool stream_chunks(const transfer *t) {
    int64_t count = divide_up(t->call->count, t->chunk_elements);
    int64_t sent = 0;
    for (int64_t received = 0; received < count; received++) {
        for (; sent < min_i64(count, received + t->window); sent++)
            if (!send_chunk(t, sent))
                return false;
        if (!receive_sum(t, received))
            return false;
    }
    return true;
}

static bool run(route *base, const collective *call, failure *why) {
    broker_route *self = (broker_route *)base;
    transfer t = {.route = self, .call = call, .why = why};
    bool done = send_offer(&t) && receive_grant(&t) && stream_chunks(&t);
    self->sequence++;
    if (!done) {
        wire_close(self->socket, self->monitor);
        self->socket = NULL;
        self->monitor = NULL;
    }
    /* ZeroMQ's own thread gives the frames back, and needs no peer for that: they have all been
     * sent, or else their socket is closed. */
    while (self->frames_lent > 0)
        usleep(RETURN_POLL_MICROSECONDS);
    return done;
}

static void close_route(route *base) {
    broker_route *self = (broker_route *)base;
    wire_close(self->socket, self->monitor);
    free(self);
}

route *route_broker_open(const route_config *config, failure *why) {
    broker_route *self = calloc(1, sizeof *self);
    if (!self) {
        failure_format(why, "out of memory");
        return NULL;
    }
    self->base = (route){run, close_route};
    self->config = *config;
    self->socket = wire_connect(config->zmq, config->daemon, &self->monitor, why);
    if (self->socket)
        return &self->base;
    free(self);
    return NULL;
}
