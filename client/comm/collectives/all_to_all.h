/* The all-to-all algorithm, in which every part goes straight to its receiver. It serves any call
 * that reduces nothing: also gather, scatter, all-gather, broadcast, and send and receive. */
#pragma once

#include "comm/collectives/collective.h"
#include "comm/collectives/exchange.h"

/* Runs a call that exchange_begin has opened. A failure is left in the exchange. */
void all_to_all_run(exchange *x, const collective *call);
