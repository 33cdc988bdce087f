/* Addition, with which the engine accumulates gradients. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* sum += term. Autograd sees nothing of it but the new version of the storage. */
void builtin_add_in_place(hp_ctx *c, tensor *sum, tensor *term);
