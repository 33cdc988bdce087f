/* Reductions that other ops are built on. */
#pragma once

#include "autograd/fold.h"

hp_tensor statistics_mean(hp_ctx *c, hp_tensor x, fold_attributes how);
hp_tensor statistics_amax(hp_ctx *c, hp_tensor x, fold_attributes how);
