/* Tests the way to hpd with large packets. A network with a wrong MTU drops only those, so
 * heartbeats pass where data does not. */
#pragma once

#include "comm/transport/watchdog.h"

/* A message of this size fills a packet, even with jumbo frames. */
enum { ECHO_BYTES = 16384 };

/* So many zeros. */
extern const uint8_t ECHO_PADDING[ECHO_BYTES];

/* Sends an Echo over a connection of its own, and waits for that to come back. False, with the
 * watch's `why`, if it has not. */
bool echo_run(void *zmq, const contact *daemon, watch *waiting);
