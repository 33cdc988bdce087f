/* hpctl's connection to one daemon. */
#pragma once

#include "common/failure.h"
#include "common/wire.h"

/* All zeros is a closed connection. */
typedef struct connection {
    const char *address;
    void *zmq;
    void *socket;
    uint64_t last_id;
} connection;

/* `address` must outlast it. Close it whether or not that succeeds. */
bool connection_open(connection *self, const char *address, failure *why);

/* Gives the last message that was sent a moment to leave. */
void connection_close(connection *self);

/* Sends a request without waiting. */
void connection_send(connection *self, Hpd__Request *request);

/* The answer to the last request, for wire_free; or NULL with `why` if it is not of the `expected`
 * kind, takes more than a few seconds, or `interruption` (unless it is -1) becomes readable. */
Hpd__Reply *connection_await(connection *self, Hpd__Reply__BodyCase expected, int interruption,
                             failure *why);

/* The next sound reply that has arrived, for wire_free; or NULL. */
Hpd__Reply *connection_receive(connection *self);
