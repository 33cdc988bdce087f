/* The sharding rule of a user's custom op, which is written in labels as an einsum is. */
#pragma once

#include "hp/base.h"

/* Calls `function` on the local parts of `inputs`, in layouts that `labels` allows, and makes
 * DTensors of its outputs. */
void custom_sharding_call(hp_ctx *c, const char *labels, const hp_callback *function,
                          const hp_tensor *inputs, int input_count, hp_tensor *outputs,
                          int output_count);
