/* Admits workers to a job: at its start, as newcomers, and when they come back. */
#pragma once

#include "daemon/core/state/job.h"

/* Handles a Join request. */
bool membership_handle_join(core_rpc *rpc);

/* Handles a Ready request, with which a newcomer offers itself for the active set. */
bool membership_handle_ready(core_rpc *rpc);

/* Handles a Rejoin request, from a worker that has lost hpd or that hpd has lost. */
bool membership_handle_rejoin(core_rpc *rpc);

/* Asks the sender to rejoin, in place of an answer to its request. */
void membership_ask_to_rejoin(core_rpc *rpc);
