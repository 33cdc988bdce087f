/* A client's DEALER socket to hpd, and the reasons why its handshake fails. */
#pragma once

#include "common/wire/contact.h"

/* A DEALER that connects in the background. All zeros is a closed dealer. */
typedef struct dealer {
    const contact *daemon;
    void *socket;
    void *monitor;
    bool is_connected;   /* its connection has come through the handshake */
    bool was_hung_up_on; /* in the last handshake */
} dealer;

/* Starts connecting. `daemon` must outlast the dealer. It is left closed after a failure. */
bool dealer_open(dealer *self, void *zmq, const contact *daemon, failure *why);
void dealer_close(dealer *self);

/* Events from the socket's monitor, since ZeroMQ reports neither a refused key nor a wrong one as
 * an error.
 */
typedef struct dealer_news {
    bool has_closed; /* a connection that had come through the handshake */
    int connection;  /* the descriptor of a new one that is still open, or -1 */
    /* Why the socket has stopped trying, which completes "hpd at ADDRESS ..."; or empty. */
    failure refusal;
} dealer_news;

/* What has happened to the connection since the last call. */
dealer_news dealer_take_news(dealer *self);

/* Why no answer may have come in CONTACT_PATIENCE_SECONDS; it completes "hpd at ADDRESS ...". An
 * hpd that has another key hangs up just as a tunnel does that has no hpd behind it yet. */
phrase dealer_explain_silence(const dealer *self);
