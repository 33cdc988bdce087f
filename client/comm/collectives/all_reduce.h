/* The all-reduce algorithm, over shared memory and over TCP alike. Parts of it also make reduce,
 * reduce-scatter, and the large broadcasts and all-gathers between hosts. */
#pragma once

#include "comm/collectives/all_reduce_plan.h"
#include "comm/collectives/collective.h"

/* Runs a call that exchange_begin has opened. A failure is left in the exchange. */
void all_reduce_run(exchange *x, all_reduce_plan *plan, const collective *call);

/* Shows a result that has come whole, and not in slices, to the call's observer, if it has one. */
void all_reduce_observe_whole(const exchange *x, const collective *call);
