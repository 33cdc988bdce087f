/* The values that a model's own adapters and token rows start from. */
#pragma once

#include "io/weight_files.h"
#include "models/adapter.h"

/* Fills this worker's part of each. Token rows are those of the weights, or of `stored` where that
 * has them. Factors are those of `stored` if the model `keeps` that, and are otherwise drawn. Call
 * it once the weights have been checked against the model. */
bool adapter_start_all(hp_ctx *c, const weight_files *weights, adapter *stored, bool keeps,
                       hp_module *model);
