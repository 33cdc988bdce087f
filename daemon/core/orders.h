/* An operator's orders to a job: pause, resume, stop and drain. */
#pragma once

#include "daemon/core/state/job.h"

/* Handles an Order request. */
bool orders_handle_order(core_rpc *rpc);
