/* The op that moves a tensor to another device. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* As hp_to, for a device that is open. */
hp_tensor builtin_to(hp_ctx *c, hp_tensor x, const device *where);
