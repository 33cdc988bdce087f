/* Wraps ZeroMQ's sockets, and covers its traps: interrupted calls, endless lingering and unbounded
 * frames. */
#include "common/wire/socket.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text/text.h"

enum { POLL_LONGEST_MS = 60000 };

void wire_set_option(void *socket, int option, int value) {
    zmq_setsockopt(socket, option, &value, sizeof value);
}

void *wire_socket(void *zmq, int type, failure *why) {
    void *socket = zmq_socket(zmq, type);
    if (!socket) {
        failure_format(why, "cannot open a socket: %s", zmq_strerror(errno));
        return NULL;
    }
    int64_t longest_frame = type == ZMQ_ROUTER ? WIRE_MAX_REQUEST : WIRE_MAX_REPLY;
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &longest_frame, sizeof longest_frame);
    wire_set_option(socket, ZMQ_LINGER, 0);
    wire_set_option(socket, ZMQ_TCP_KEEPALIVE, 1);
    return socket;
}

void *wire_monitor(void *zmq, void *socket, int events, failure *why) {
    void *monitor = wire_socket(zmq, ZMQ_PAIR, why);
    if (!monitor)
        return NULL;
    wire_set_option(monitor, ZMQ_RCVHWM, 0); /* a full one would stall all I/O */
    phrase address = phrase_format("inproc://monitor-%p", socket);
    if (zmq_socket_monitor(socket, address.text, events) != 0 ||
        zmq_connect(monitor, address.text) != 0) {
        failure_format(why, "cannot monitor a socket: %s", zmq_strerror(errno));
        zmq_close(monitor);
        return NULL;
    }
    return monitor;
}

void wire_close(void *socket, void *monitor) {
    if (monitor) {
        zmq_socket_monitor(socket, NULL, 0);
        zmq_close(monitor);
    }
    if (socket)
        zmq_close(socket);
}

bool wire_next_event(void *monitor, wire_event *out) {
    frames event;
    if (!wire_receive(monitor, &event))
        return false;
    const char *bytes = zmq_msg_data(&event.parts[0]);
    uint16_t kind;
    int32_t value;
    memcpy(&kind, bytes, sizeof kind);
    memcpy(&value, bytes + sizeof kind, sizeof value);
    *out = (wire_event){.kind = kind, .value = value};
    wire_close_frames(&event);
    return true;
}

int wire_descriptor(void *socket) {
    int descriptor = -1;
    if (socket)
        zmq_getsockopt(socket, ZMQ_FD, &descriptor, &(size_t){sizeof descriptor});
    return descriptor;
}

bool wire_send(void *socket, packed header, bool more) {
    if (!header.data)
        return false;
    int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
    long sent = TEMP_FAILURE_RETRY(zmq_send(socket, header.data, header.size, flags));
    free(header.data);
    return sent >= 0;
}

bool wire_receive(void *socket, frames *message) {
    message->count = 0;
    for (bool more = true; more;) {
        zmq_msg_t excess;
        bool fits = message->count < WIRE_MAX_FRAMES;
        zmq_msg_t *part = fits ? &message->parts[message->count] : &excess;
        zmq_msg_init(part);
        bool received = TEMP_FAILURE_RETRY(zmq_msg_recv(part, socket, ZMQ_DONTWAIT)) >= 0;
        more = received && zmq_msg_more(part);
        if (received && fits)
            message->count++;
        else
            zmq_msg_close(part);
    }
    return message->count > 0;
}

void wire_close_frames(frames *message) {
    for (int i = 0; i < message->count; i++)
        zmq_msg_close(&message->parts[i]);
    message->count = 0;
}

Hpd__Reply *wire_read_reply(frames *message, failure *why) {
    zmq_msg_t *header = &message->parts[0];
    Hpd__Reply *reply =
        wire_unpack(&hpd__reply__descriptor, zmq_msg_data(header), zmq_msg_size(header));
    if (reply && reply->version > 0)
        return reply;
    failure_format(why, "the answer is not in hpd's protocol");
    wire_free(reply);
    return NULL;
}

void wire_poll(zmq_pollitem_t *items, int count, double seconds) {
    for (int i = 0; i < count; i++)
        items[i].revents = 0;
    zmq_poll(items, count, (long)ceil(fmin(fmax(seconds * 1000, 0), POLL_LONGEST_MS)));
}
