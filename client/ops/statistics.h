/* Reductions that other ops are built on. */
#pragma once

#include "autograd/builtin/reduction.h"

/* hp_mean and hp_amax, over dimensions that have been checked. */
hp_tensor statistics_mean(hp_ctx *c, hp_tensor x, reduction_attributes how);
hp_tensor statistics_amax(hp_ctx *c, hp_tensor x, reduction_attributes how);
