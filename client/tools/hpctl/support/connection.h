/* hpctl's connection to one daemon. */
#pragma once

#include "common/wire/dealer.h"
#include "common/wire/wire.h"

/* All zeros is a closed connection. An open one must not move. */
typedef struct connection {
    contact daemon;
    void *zmq;
    dealer dealer;
    uint64_t last_id;
    failure refusal; /* why hpd has refused this client, or empty */
} connection;

/* Connects, with the keys from the environment. Close the connection whether or not this succeeds.
 */
bool connection_open(connection *self, const char *address, failure *why);

/* Closes the connection, and gives the last message that was sent a moment to leave. */
void connection_close(connection *self);

/* Sends a request without waiting. */
void connection_send(connection *self, Hpd__Request *request);

/* The answer to the last request, for wire_free; or NULL with `why` if it is not of the `expected`
 * kind, takes more than a few seconds, or `interruption` (unless it is -1) becomes readable. */
Hpd__Reply *connection_await(connection *self, Hpd__Reply__BodyCase expected, int interruption,
                             failure *why);

/* The next sound reply that has arrived, for wire_free; or NULL. Call it now and then even if none
 * is due. */
Hpd__Reply *connection_receive(connection *self);

/* Sends a query and awaits its Reply, whose report has a daemon. */
Hpd__Reply *connection_ask(connection *self, Hpd__Query *query, failure *why);

/* As connection_ask, on a connection of its own. */
Hpd__Reply *connection_ask_once(const char *address, Hpd__Query *query, failure *why);
