/* The wait-for graph: who waits for whom, as the workers' reports of progress tell. */
#pragma once

#include "daemon/core/state/job.h"

/* The report of the call that blocks the worker's own thread, or NULL. */
const Hpd__Wait *waits_blocking(const core_worker *waiter);

/* Fills `awaited`, which has room for the whole job, with the ranks that keep a call from going on,
 * and returns their count. `wait` is NULL for a worker that is voting. `are_absent` tells that they
 * have not made the call, rather than being slow in it. */
uint32_t waits_list_awaited(const core_job *job, const core_worker *waiter, const Hpd__Wait *wait,
                            uint32_t *awaited, bool *are_absent);

/* Names what the worker waits in, as in `barrier 3` or `a vote`. */
phrase waits_describe(const core_worker *waiter, const Hpd__Wait *wait);

/* Fills the report's rows for `hpctl why`. Free them with waits_clear_report. */
void waits_fill_report(const core *self, core_job *job, Hpd__Report *report);
void waits_clear_report(Hpd__Report *report);
