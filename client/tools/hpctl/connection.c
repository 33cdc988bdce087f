/* Requests and answers over a DEALER socket. */
#include "hpctl/connection.h"

#include <errno.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/must.h"
#include "common/wire_socket.h"

static const double PATIENCE_SECONDS = 5;
enum { PARTING_MS = 200 };

bool connection_open(connection *self, const char *address, failure *why) {
    *self = (connection){.address = address, .zmq = must(zmq_ctx_new())};
    self->socket = wire_connect(self->zmq, address, NULL, why);
    if (self->socket)
        wire_set_option(self->socket, ZMQ_LINGER, PARTING_MS);
    return self->socket != NULL;
}

void connection_close(connection *self) {
    wire_close(self->socket, NULL);
    if (self->zmq)
        TEMP_FAILURE_RETRY(zmq_ctx_term(self->zmq));
    *self = (connection){0};
}

void connection_send(connection *self, Hpd__Request *request) {
    request->id = ++self->last_id;
    wire_send(self->socket, wire_pack_request(request), false);
}

static bool await_message(connection *self, frames *message, double deadline, int interruption,
                          failure *why) {
    zmq_pollitem_t items[] = {{.socket = self->socket, .events = ZMQ_POLLIN},
                              {.fd = interruption, .events = ZMQ_POLLIN}};
    while (!wire_receive(self->socket, message)) {
        double left = deadline - clock_monotonic();
        if (items[1].revents != 0)
            return FAIL(why, "stopped waiting for hpd at %s", self->address);
        if (left <= 0)
            return FAIL(why, "hpd at %s did not answer in %g s; is it running?", self->address,
                        PATIENCE_SECONDS);
        wire_poll(items, interruption < 0 ? 1 : 2, left);
    }
    return true;
}

/* Closes the message. */
static Hpd__Reply *read_reply(frames *message, failure *why) {
    Hpd__Reply *reply = wire_read_reply(message, why);
    wire_close_frames(message);
    return reply;
}

Hpd__Reply *connection_receive(connection *self) {
    Hpd__Reply *reply = NULL;
    for (frames message; !reply && wire_receive(self->socket, &message);)
        reply = read_reply(&message, &(failure){""});
    return reply;
}

Hpd__Reply *connection_await(connection *self, Hpd__Reply__BodyCase expected, int interruption,
                             failure *why) {
    double deadline = clock_monotonic() + PATIENCE_SECONDS;
    for (frames message; await_message(self, &message, deadline, interruption, why);) {
        Hpd__Reply *reply = read_reply(&message, why);
        if (!reply)
            return NULL;
        bool is_answer = reply->id == self->last_id;
        if (is_answer && reply->body_case == expected)
            return reply;
        if (is_answer)
            failure_format(why, "%s",
                           reply->body_case == HPD__REPLY__BODY_REFUSAL
                               ? reply->refusal->reason
                               : "hpd gave an answer of the wrong kind");
        wire_free(reply);
        if (is_answer)
            break;
    }
    return NULL;
}
