/* The shm transport, between neighbours: the workers of one shared-memory domain. A member posts
 * each round in a slot of its own segment, and its neighbours read it there.
 *
 * Nothing acknowledges a read. A member posts round r only when it has everyone's round r - window,
 * which they posted only when they were done with its round r - 2 * window. So its ring has that
 * many slots. */
#pragma once

#include "comm/transport/transport.h"

extern const transport SHM_TRANSPORT;
