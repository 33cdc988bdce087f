/* A worker's socket for sending to one peer over TCP. */
#pragma once

#include "common/failure.h"

/* A sender of all zeros is closed. */
typedef struct tcp_sender {
    void *socket; /* a PUSH, for the caller to connect */
    void *monitor;
} tcp_sender;

/* Makes the socket. After a failure the sender is closed. */
bool tcp_sender_open(tcp_sender *self, void *zmq, failure *why);

/* Cuts the sender's connection, if it has one, and returns once ZeroMQ has noticed. After that the
 * sender can only be closed. */
void tcp_sender_hang_up(const tcp_sender *self);

/* Closes the socket. What is unsent has `linger` seconds to go out; with 0, it hangs up first. */
void tcp_sender_close(tcp_sender *self, double linger);
