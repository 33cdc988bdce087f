/* Where a model comes from, a folder or the hub, and what a run writes down to find it again. */
#pragma once

#include "hptrain/invocation/run.h"

/* Call it before the model is read. It sets `origin`, and makes --model that folder. A run that is
 * resumed gets the commit that it began with. Every worker calls it. */
hp_status origin_open(hp_ctx *c, hptrain_run *self);

/* Likewise sets `base_origin`, for the base that an adapter names. `revision` may be NULL. */
hp_status origin_open_base(hp_ctx *c, hptrain_run *self, const char *name, const char *revision);

/* Writes the run's flags to --out, and beside its checkpoints the commits of its models. */
hp_status origin_record(hp_ctx *c, const hptrain_run *self);
