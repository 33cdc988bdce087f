/* Runs one collective call, by the algorithm that suits its kind, its size and the route. */
#pragma once

#include "comm/collectives/all_reduce_plan.h"
#include "comm/collectives/collective.h"

/* Returns when the call has ended. False with the `why` of the exchange's watchdog. */
bool algorithm_run(exchange *x, all_reduce_plan *plan, const collective *call);
