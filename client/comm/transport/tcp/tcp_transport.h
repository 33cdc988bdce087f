/* The TCP transport, which users know as the route `direct`: workers send their rounds straight to
 * each other. An all-reduce over TCP is collectives/all_reduce.c running on this table. */
#pragma once

#include "comm/transport/transport.h"

extern const transport TCP_TRANSPORT;
