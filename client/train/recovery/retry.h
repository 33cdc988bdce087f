/* Makes a recovery object its job's recovery handler. Each retryable operation is then committed
 * for all workers or for none, however often the active set changes. */
#pragma once

#include "train/recovery/recovery.h"

/* Tells hpd that the job trains from now on; every worker but a newcomer calls it. Only the job's
 * first state can be recovered: after a call without `is_first` the job has no recovery handler. */
bool retry_enlist(hp_ctx *c, recovery *self, bool is_first);

/* Makes `self` the job's recovery handler. `newcomer_status` is what the worker's state is good for
 * if it is a newcomer. */
bool retry_install(hp_ctx *c, recovery *self, state_status newcomer_status);

/* Does nothing unless `self` is the job's recovery handler. */
void retry_uninstall(recovery *self);

/* Whether the context's error is that of a call of the program's own which a loss has failed. */
bool retry_is_cut_short(const hp_ctx *c, const recovery *self);

/* Before a step: clears such an error, and has the worker find its place in the program anew. */
void retry_absorb_loss(hp_ctx *c, recovery *self);
