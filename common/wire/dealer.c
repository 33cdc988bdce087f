/* Connects to hpd, and explains a handshake that fails. */
#include "common/wire/dealer.h"

#include <errno.h>
#include <string.h>

#include "common/wire/socket.h"
#include "common/wire/zap.h"

enum { RECONNECT_FIRST_MS = 2, RECONNECT_LAST_MS = 100 };

static bool start_connecting(void *socket, const contact *daemon, failure *why) {
    wire_set_option(socket, ZMQ_SNDHWM, 0); /* credit bounds what a client sends */
    wire_set_option(socket, ZMQ_RECONNECT_IVL, RECONNECT_FIRST_MS);
    wire_set_option(socket, ZMQ_RECONNECT_IVL_MAX, RECONNECT_LAST_MS);
    wire_set_option(socket, ZMQ_IPV6,
                    strchr(daemon->endpoint, '[') || strchr(daemon->address.text, ':'));
    if (daemon->has_keys)
        zap_offer_key(socket, &daemon->own, &daemon->server);
    if (zmq_connect(socket, daemon->endpoint) == 0)
        return true;
    return FAIL(why, "cannot use \"%s\" as hpd's address (%s); write ipc://PATH or tcp://HOST:PORT",
                daemon->endpoint, zmq_strerror(errno));
}

bool dealer_open(dealer *self, void *zmq, const contact *daemon, failure *why) {
    static const int EVENTS = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_DISCONNECTED |
                              ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                              ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    *self = (dealer){.daemon = daemon, .socket = wire_socket(zmq, ZMQ_DEALER, why)};
    self->monitor = self->socket ? wire_monitor(zmq, self->socket, EVENTS, why) : NULL;
    if (self->monitor && start_connecting(self->socket, daemon, why))
        return true;
    dealer_close(self);
    return false;
}

void dealer_close(dealer *self) {
    wire_close(self->socket, self->monitor);
    *self = (dealer){0};
}

static void explain_denial(const contact *daemon, int status, failure *out) {
    if (status == ZAP_BUSY)
        failure_format(out, "has as many connections as its limits allow (max-connections), or its "
                            "limit on open files (ulimit -n); try again later");
    else if (daemon->has_keys)
        failure_format(out, "does not accept your key; ask its operator to authorize %s",
                       key_public_word(&daemon->own.public_key).text);
    else
        failure_format(out, "has refused the connection");
}

static void explain_protocol_error(const contact *daemon, int error, failure *out) {
    if (error != ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH)
        failure_format(out, "does not speak hpd's protocol");
    else if (daemon->has_keys)
        failure_format(out, "takes no keys; if it was started with --insecure, unset HP_KEY and "
                            "HP_SERVER_KEY");
    else
        failure_format(out, "needs keys: set HP_SERVER_KEY to the file with its public key, and "
                            "HP_KEY to the one from hpctl keygen");
}

dealer_news dealer_take_news(dealer *self) {
    dealer_news news;
    news.has_closed = false;
    news.connection = -1;
    *news.refusal.text = '\0';
    for (wire_event event; self->monitor && wire_next_event(self->monitor, &event);) {
        switch (event.kind) {
        case ZMQ_EVENT_CONNECTED:
            news.connection = event.value;
            break;
        case ZMQ_EVENT_DISCONNECTED:
            news.connection = -1;
            news.has_closed = news.has_closed || self->is_connected;
            self->is_connected = false;
            break;
        case ZMQ_EVENT_HANDSHAKE_SUCCEEDED:
        case ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL:
            self->is_connected = event.kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
            self->was_hung_up_on = !self->is_connected;
            break;
        case ZMQ_EVENT_HANDSHAKE_FAILED_AUTH:
            explain_denial(self->daemon, event.value, &news.refusal);
            break;
        default:
            explain_protocol_error(self->daemon, event.value, &news.refusal);
        }
    }
    return news;
}

phrase dealer_explain_silence(const dealer *self) {
    if (!self->was_hung_up_on)
        return phrase_format("did not answer in %d s; is it running?", CONTACT_PATIENCE_SECONDS);
    return phrase_format("has hung up on every handshake for %d s: either %s, or a tunnel or proxy "
                         "listens there and hpd is not running behind it",
                         CONTACT_PATIENCE_SECONDS,
                         self->daemon->has_keys
                             ? "HP_SERVER_KEY is not its public key, which its operator has"
                             : "it needs keys (HP_SERVER_KEY and HP_KEY)");
}
