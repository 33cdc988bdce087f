/* Shares ZeroMQ sockets between threads under one lock, and receives on a thread of its own. */
#include "comm/transport/socket_set.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "comm/transport/futex.h"
#include "common/system/resource_limits.h"
#include "common/wire/socket.h"
#include "runtime/thread.h"

enum { SMALLEST_ZERO_COPY_BYTES = 16384, MILLISECONDS = 1000 };

const uint8_t LINK_TEST_PADDING[LINK_TEST_BYTES];

/* Sets a message's communicator and sender. False if it is to be dropped. */
static bool accept_message(socket_set *self, received_message *arrived) {
    const Hpd__Reply *header = arrived->header;
    if (header->body_case == HPD__REPLY__BODY_PIECE) {
        arrived->communicator_id = header->piece->communicator_id;
        arrived->from = header->piece->from;
        return header->piece->secret == self->config.member->generation->secret;
    }
    arrived->from = MESSAGE_FROM_HPD;
    return self->handlers->accept && self->handlers->accept(self, arrived);
}

/* A socket's descriptor tells only of changes, and a send can swallow that. So this follows every
 * wake-up and every send on the inbound socket. */
static void queue_arrivals(socket_set *self) {
    for (received_message *arrived; received_message_read(self->inbound, &arrived);) {
        if (arrived && accept_message(self, arrived))
            receive_queue_add(&self->queue, arrived);
        else
            received_message_destroy(arrived);
    }
}

static void *receive_until_stopped(void *argument) {
    socket_set *self = argument;
    pthread_mutex_lock(&self->lock);
    struct pollfd polled[] = {{.fd = self->wake, .events = POLLIN},
                              {.fd = wire_descriptor(self->inbound), .events = POLLIN},
                              {.fd = wire_descriptor(self->events), .events = POLLIN}};
    while (polled[0].revents == 0) {
        queue_arrivals(self);
        self->handlers->serve_events(self);
        pthread_mutex_unlock(&self->lock);
        poll(polled, COUNT_OF(polled), -1);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void stop(socket_set *self, double linger) {
    pthread_mutex_lock(&self->stopping);
    if (self->has_thread) {
        eventfd_write(self->wake, 1);
        pthread_join(self->thread, NULL);
        self->has_thread = false;
    }
    pthread_mutex_lock(&self->lock);
    if (self->inbound)
        wire_set_option(self->inbound, ZMQ_LINGER, (int)(linger * MILLISECONDS));
    self->handlers->close(self, linger);
    self->inbound = NULL;
    self->events = NULL;
    pthread_mutex_unlock(&self->lock);
    pthread_mutex_unlock(&self->stopping);
}

void *socket_set_create(size_t size, const socket_config *config, const socket_handlers *handlers,
                        failure *why) {
    socket_set *self = calloc(1, size);
    if (!self) {
        failure_format(why, "is out of memory for its links");
        return NULL;
    }
    self->config = *config;
    self->handlers = handlers;
    receive_queue_init(&self->queue);
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_init(&self->stopping, NULL);
    self->wake = eventfd(0, EFD_CLOEXEC);
    return self;
}

socket_set *socket_set_start(socket_set *self, bool has_sockets, failure *why) {
    self->has_thread = has_sockets && self->wake >= 0 &&
                       thread_start(&self->thread, "hp-links", receive_until_stopped, self);
    if (self->has_thread)
        return self;
    if (has_sockets)
        failure_format(why, "cannot start a thread for its links%s",
                       resource_describe_memory_limits().text);
    socket_set_close(self, 0);
    return NULL;
}

void socket_set_close(socket_set *self, double linger) {
    if (!self)
        return;
    stop(self, linger);
    if (self->wake >= 0)
        close(self->wake);
    receive_queue_destroy(&self->queue);
    pthread_mutex_destroy(&self->lock);
    pthread_mutex_destroy(&self->stopping);
    free(self);
}

static void on_frame_released(void *data, void *counter) {
    (void)data;
    atomic_uint *in_flight = counter;
    if (--*in_flight == 0)
        futex_wake(in_flight);
}

static bool send_frame(void *socket, const round_item *sent, atomic_uint *in_flight, bool more) {
    int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
    if (!in_flight || sent->bytes < SMALLEST_ZERO_COPY_BYTES)
        return TEMP_FAILURE_RETRY(zmq_send(socket, sent->data, sent->bytes, flags)) >= 0;
    zmq_msg_t frame;
    if (zmq_msg_init_data(&frame, (void *)sent->data, sent->bytes, on_frame_released, in_flight) !=
        0)
        return false;
    ++*in_flight;
    if (TEMP_FAILURE_RETRY(zmq_msg_send(&frame, socket, flags)) >= 0)
        return true;
    zmq_msg_close(&frame);
    return false;
}

bool socket_set_send(socket_set *self, void *const *socket, packed header,
                     const message_payload *payload, failure *why) {
    size_t left = 0;
    for (size_t i = 0; i < payload->count; i++)
        left += payload->items[i].member == payload->member;
    pthread_mutex_lock(&self->lock);
    bool is_sent = wire_send(*socket, header, left > 0);
    for (const round_item *next = payload->items; is_sent && left > 0; next++)
        if (next->member == payload->member)
            is_sent = send_frame(*socket, next, payload->in_flight, --left > 0);
    int error = errno;
    if (socket == &self->inbound && self->inbound)
        queue_arrivals(self);
    pthread_mutex_unlock(&self->lock);
    return is_sent || FAIL(why, "cannot send: %s", zmq_strerror(error));
}

/* ZeroMQ's own thread releases the frames, and needs no peer for that once the socket is shut. */
bool socket_set_flush(socket_set *self, atomic_uint *in_flight, bool has_failed,
                      watchdog *waiting) {
    for (unsigned left = *in_flight; left > 0; left = *in_flight) {
        has_failed = has_failed || !watchdog_check(waiting, WATCHDOG_NO_PEER);
        if (has_failed)
            stop(self, 0);
        futex_wait(in_flight, left, WATCHDOG_POLL_SECONDS);
    }
    watchdog_end_wait(waiting, WATCHDOG_NO_PEER);
    return !has_failed;
}
