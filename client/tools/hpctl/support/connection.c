/* Sends hpctl's requests to hpd over a DEALER socket, and waits for the answers. */
#include "hpctl/support/connection.h"

#include <errno.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/must.h"
#include "common/system/resource_limits.h"
#include "common/wire/socket.h"

enum {
    LINGER_MS = 200,
    CONNECTION_FILES = 6 /* its socket, both ends of the monitor, the connection, and a look-up */
};

bool connection_open(connection *self, const char *address, failure *why) {
    *self = (connection){0};
    if (!contact_resolve(&self->daemon, address, NULL, NULL, why) ||
        !resource_check_for_zmq(CONNECTION_FILES, why) || !contact_locate(&self->daemon, why))
        return false;
    self->zmq = must(zmq_ctx_new());
    if (!dealer_open(&self->dealer, self->zmq, &self->daemon, why))
        return false;
    wire_set_option(self->dealer.socket, ZMQ_LINGER, LINGER_MS);
    return true;
}

void connection_close(connection *self) {
    dealer_close(&self->dealer);
    if (self->zmq)
        TEMP_FAILURE_RETRY(zmq_ctx_term(self->zmq));
    *self = (connection){0};
}

void connection_send(connection *self, Hpd__Request *request) {
    request->id = ++self->last_id;
    wire_send(self->dealer.socket, wire_pack_request(request), false);
}

static void check_refusal(connection *self) {
    dealer_news news = dealer_take_news(&self->dealer);
    if (*news.refusal.text)
        failure_format(&self->refusal, "hpd at %s %s", self->daemon.endpoint, news.refusal.text);
}

static bool await_message(connection *self, frames *message, double deadline, int interruption,
                          failure *why) {
    zmq_pollitem_t items[] = {{.socket = self->dealer.socket, .events = ZMQ_POLLIN},
                              {.socket = self->dealer.monitor, .events = ZMQ_POLLIN},
                              {.fd = interruption, .events = ZMQ_POLLIN}};
    while (!wire_receive(self->dealer.socket, message)) {
        double left = deadline - clock_monotonic();
        check_refusal(self);
        if (*self->refusal.text)
            return FAIL(why, "%s", self->refusal.text);
        if (items[2].revents != 0)
            return FAIL(why, "stopped waiting for hpd at %s", self->daemon.endpoint);
        if (left <= 0)
            return FAIL(why, "hpd at %s %s", self->daemon.endpoint,
                        dealer_explain_silence(&self->dealer).text);
        wire_poll(items, interruption < 0 ? 2 : 3, left);
    }
    return true;
}

/* Unpacks a reply, and closes the message. */
static Hpd__Reply *read_reply(frames *message, failure *why) {
    Hpd__Reply *reply = wire_read_reply(message, why);
    wire_close_frames(message);
    return reply;
}

Hpd__Reply *connection_receive(connection *self) {
    Hpd__Reply *reply = NULL;
    check_refusal(self);
    for (frames message; !reply && wire_receive(self->dealer.socket, &message);)
        reply = read_reply(&message, &(failure){""});
    return reply;
}

Hpd__Reply *connection_await(connection *self, Hpd__Reply__BodyCase expected, int interruption,
                             failure *why) {
    double deadline = clock_monotonic() + CONTACT_PATIENCE_SECONDS;
    for (frames message; await_message(self, &message, deadline, interruption, why);) {
        Hpd__Reply *reply = read_reply(&message, why);
        if (!reply)
            return NULL;
        bool is_refusal = reply->body_case == HPD__REPLY__BODY_REFUSAL;
        bool is_answer = reply->id == self->last_id || (is_refusal && reply->id == 0);
        if (is_answer && reply->body_case == expected)
            return reply;
        if (is_answer)
            failure_format(why, "%s",
                           is_refusal ? reply->refusal->reason
                                      : "hpd gave an answer of the wrong kind");
        wire_free(reply);
        if (is_answer)
            break;
    }
    return NULL;
}

Hpd__Reply *connection_ask(connection *self, Hpd__Query *query, failure *why) {
    connection_send(self, WIRE_REQUEST(QUERY, query, query));
    Hpd__Reply *answer = connection_await(self, HPD__REPLY__BODY_REPORT, -1, why);
    if (!answer || answer->report->daemon)
        return answer;
    failure_format(why, "hpd's report is incomplete");
    wire_free(answer);
    return NULL;
}

Hpd__Reply *connection_ask_once(const char *address, Hpd__Query *query, failure *why) {
    connection daemon;
    Hpd__Reply *answer =
        connection_open(&daemon, address, why) ? connection_ask(&daemon, query, why) : NULL;
    connection_close(&daemon);
    return answer;
}
