/* Tests the link to hpd with large packets. A network with a wrong MTU drops only those, so
 * heartbeats pass where data does not. */
#pragma once

#include "comm/transport/watchdog.h"

/* Sends an Echo over a connection of its own, and waits for that to come back. False, with the
 * watchdog's `why`, if it has not. */
bool echo_run(void *zmq, const contact *daemon, watchdog *waiting);
