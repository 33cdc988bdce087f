/* Validation during training, and the flags that decide on it: --keep-best and --patience. */
#pragma once

#include "hptrain/results/progress.h"
#include "hptrain/results/results.h"

/* Call it once the data and the steps are known. It settles --eval-every, and refuses those flags
 * where they would have no validations to compare. */
hp_status validate_check_flags(hp_ctx *c, hptrain_run *self);

/* The trainer's hp_validator, whose payload is the run. */
double validate_loss(hp_ctx *c, void *payload);

/* Validates if that is due, and reports the loss. The result's step is -1 if there is none. */
hp_validation validate_if_due(hp_ctx *c, const hptrain_run *self, progress *shown,
                              live_results *live);

/* Whether --patience ends the run at this validation, which the leader then says. */
bool validate_ends_run(hp_ctx *c, const hptrain_run *self, const hp_validation *found);

/* With --keep-best: says which weights are kept, also in the metrics' last line. */
hp_status validate_report_best(hp_ctx *c, const hptrain_run *self);
