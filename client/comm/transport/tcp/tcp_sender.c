/* Opens the socket that sends to one peer over TCP, and closes it in a way that ZeroMQ survives.
 *
 * ZeroMQ aborts the process (4.3.4, in session_base_t::clean_pipes) if a peer resets the connection
 * while a socket that is being closed has sent a part of a message. Survivors all close their links
 * at the same moment, so they would do that to each other. A connection that is cut beforehand
 * cannot be reset. */
#include "comm/transport/tcp/tcp_sender.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/wire/socket.h"

enum { NO_CONNECTION = -1, MILLISECONDS = 1000 };

static const double LONGEST_NOTICE = 1;

bool tcp_sender_open(tcp_sender *self, void *zmq, failure *why) {
    *self = (tcp_sender){.socket = wire_socket(zmq, ZMQ_PUSH, why)};
    if (!self->socket)
        return false;
    wire_set_option(self->socket, ZMQ_SNDHWM, 0); /* the window of rounds is the bound */
    self->monitor =
        wire_monitor(zmq, self->socket, ZMQ_EVENT_CONNECTED | ZMQ_EVENT_DISCONNECTED, why);
    if (self->monitor)
        return true;
    tcp_sender_close(self, 0);
    return false;
}

/* ZeroMQ's descriptor of the sender's connection, or NO_CONNECTION. */
static int find_connection(const tcp_sender *self) {
    int connection = NO_CONNECTION;
    for (wire_event event; wire_next_event(self->monitor, &event);)
        connection = event.kind == ZMQ_EVENT_CONNECTED ? event.value : NO_CONNECTION;
    return connection;
}

void tcp_sender_hang_up(const tcp_sender *self) {
    int connection = self->monitor ? find_connection(self) : NO_CONNECTION;
    int copy = connection == NO_CONNECTION ? -1 : fcntl(connection, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return;
    /* ZeroMQ tells of a connection's end before it frees the number. So if it has told nothing by
     * now, the copy is of that connection and of no other. */
    zmq_pollitem_t news = {.socket = self->monitor, .events = ZMQ_POLLIN};
    if (TEMP_FAILURE_RETRY(zmq_poll(&news, 1, 0)) == 0) {
        shutdown(copy, SHUT_RDWR);
        TEMP_FAILURE_RETRY(zmq_poll(&news, 1, (long)(LONGEST_NOTICE * MILLISECONDS)));
    }
    close(copy);
}

void tcp_sender_close(tcp_sender *self, double linger) {
    int linger_ms = (int)(linger * MILLISECONDS);
    if (linger_ms == 0)
        tcp_sender_hang_up(self);
    else if (self->socket)
        wire_set_option(self->socket, ZMQ_LINGER, linger_ms);
    wire_close(self->socket, self->monitor);
    *self = (tcp_sender){0};
}
