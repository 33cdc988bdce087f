/* A client's socket to hpd, and why hpd would not have it. */
#pragma once

#include "common/contact.h"

/* A DEALER that connects in the background. All zeros is a closed one. */
typedef struct dealer {
    const contact *daemon;
    void *socket;
    void *monitor;
    int hangups; /* handshakes in a row that the other side has cut short */
} dealer;

/* `daemon` must outlast it. It is left closed after a failure. */
bool dealer_open(dealer *self, void *zmq, const contact *daemon, failure *why);
void dealer_close(dealer *self);

/* ZeroMQ reports neither a refused key nor a wrong one as an error, so these come from its monitor.
 * The texts complete "hpd at ADDRESS ...", and are empty unless they apply. */
typedef struct dealer_news {
    bool has_closed;
    failure refusal;   /* the socket has stopped trying */
    failure suspicion; /* it still tries, but something in between may be at fault as well */
} dealer_news;

/* What has happened since the last call. */
dealer_news dealer_take_news(dealer *self);
