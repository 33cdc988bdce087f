/* How a client reaches hpd, and why hpd would not have it. */
#pragma once

#include <limits.h>

#include "common/keys.h"

typedef struct contact {
    char endpoint[NAME_SIZE];
    bool has_keys; /* only over TCP; on a Unix socket hpd knows the user */
    key_pair own;
    curve_key server;
} contact;

/* `key` and `server_key` are as for key_load_pair and key_load_public. If they are NULL they come
 * from HP_KEY, or else the usual file, and from HP_SERVER_KEY. */
bool contact_resolve(contact *out, const char *endpoint, const char *key, const char *server_key,
                     failure *why);

/* Where a user's key is if HP_KEY does not say. False if the user has no home. */
bool contact_usual_key_path(char path[PATH_MAX]);

/* A DEALER that connects in the background. All zeros is a closed one. */
typedef struct dealer {
    const contact *daemon;
    void *socket;
    void *monitor; /* left unread, it would stall all I/O */
    int hangups;   /* handshakes in a row that the other side has cut short */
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
