/* A client's socket to hpd, and why hpd would not have it. */
#pragma once

#include "common/wire/contact.h"

/* A DEALER that connects in the background. All zeros is a closed one. */
typedef struct dealer {
    const contact *daemon;
    void *socket;
    void *monitor;
    bool is_greeted;     /* its connection has come through the handshake */
    bool was_hung_up_on; /* in the last handshake */
} dealer;

/* `daemon` must outlast it. It is left closed after a failure. */
bool dealer_open(dealer *self, void *zmq, const contact *daemon, failure *why);
void dealer_close(dealer *self);

/* ZeroMQ reports neither a refused key nor a wrong one as an error, so these come from its monitor.
 */
typedef struct dealer_news {
    bool has_closed; /* a connection that had come through the handshake */
    int connection;  /* the descriptor of a new one that is still open, or -1 */
    /* Why the socket has stopped trying, which completes "hpd at ADDRESS ..."; or empty. */
    failure refusal;
} dealer_news;

/* What has happened since the last call. */
dealer_news dealer_take_news(dealer *self);

/* Why no answer may have come in CONTACT_PATIENCE_SECONDS; it completes "hpd at ADDRESS ...". An
 * hpd that has another key hangs up just as a tunnel does that has no hpd behind it yet. */
phrase dealer_explain_silence(const dealer *self);
