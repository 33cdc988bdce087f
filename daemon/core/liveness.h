/* The failure detector: heartbeats, leases and lost connections. */
#pragma once

#include "daemon/core/state/job.h"

/* Handles a Heartbeat request. */
bool liveness_handle_heartbeat(core_rpc *rpc);

/* Counts the worker or launcher on a closed connection as lost. */
void liveness_peer_lost(core *self, peer_id peer);

/* Checks every job's leases and deadlines. */
void liveness_tick(core *self);
