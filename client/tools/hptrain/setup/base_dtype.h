/* --base-dtype: how a run keeps its frozen weights. */
#pragma once

#include <jansson.h>

#include "hptrain/invocation/run.h"

/* Makes base weights of the frozen matrices, which `reading` finds. The adapters come first. */
hp_status base_dtype_apply(hp_ctx *c, hptrain_run *self, const hp_model_options *reading);

/* The flag as a run's settings have it: "f32" for all that keep the weights' values, as those give
 * the same run. */
const char *base_dtype_describe(const hptrain_run *self);

/* What a checkpoint's settings say, or HP_BASE_AS_STORED if its run has not rounded its weights. */
hp_base_dtype base_dtype_of_checkpoint(const json_t *stored);
