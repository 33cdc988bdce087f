/* A worker's socket for sending to one peer. */
#pragma once

#include "common/failure.h"

/* All zeros is a closed one. */
typedef struct outlet {
    void *socket; /* a PUSH, for the caller to connect */
    void *monitor;
} outlet;

/* It is left closed after a failure. */
bool outlet_open(outlet *self, void *zmq, failure *why);

/* Cuts its connection, if it has one, and returns once ZeroMQ has noticed. It is only to be closed
 * after that. */
void outlet_hang_up(const outlet *self);

/* What is unsent has `linger` seconds to go out. With none, it hangs up first. */
void outlet_close(outlet *self, double linger);
