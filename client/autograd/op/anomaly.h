/* Anomaly detection, as torch.autograd.set_detect_anomaly: finds the op that made the first NaN. */
#pragma once

#include "tensor/tensor.h"

/* Records an error if `result` has a NaN. The error names it as `role` number `index`, or names the
 * one of `inputs` that had the NaN already. */
void anomaly_check(hp_ctx *c, tensor *result, const char *role, int index, tensor *const *inputs,
                   int input_count);
