/* The broker transport: everything goes through hpd, so workers need not reach each other. hpd
 * computes an all-reduce, reduce or broadcast itself, and relays the rounds of other calls. */
#pragma once

#include "comm/transport/transport.h"

extern const transport BROKER_TRANSPORT;
