/* The twin in host memory of an op's call on a GPU. It serves an op that has no kernel there, and
 * arithmetic on indices, whose results the host will want to read. */
#pragma once

#include "autograd/op/op.h"

/* Whether the call is small, and makes integers or bools from values that the host has. */
bool host_call_is_index_arithmetic(const op_call *call);

/* Fills *twin with the call's inputs in host memory, and with outputs that have no storage yet. It
 * has to be ended, also after an error. Returns ctx_ok. */
bool host_call_begin(hp_ctx *c, op_call *twin, const op_call *call);

/* Unless there is an error, gives the call's outputs the twin's values, on `where`. Then releases
 * the twin's operands. Returns ctx_ok. */
bool host_call_end(hp_ctx *c, op_call *twin, const op_call *call, const device *where);
