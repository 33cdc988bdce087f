/* Answers the queries of hpctl, the page and the metrics. */
#pragma once

#include "daemon/core/state/job.h"

/* Handles a Query request. */
bool query_handle_query(core_rpc *rpc);

/* The answer to a query, for wire_free. */
Hpd__Report *query_report(const core *self, const principal *caller, const Hpd__Query *query);
