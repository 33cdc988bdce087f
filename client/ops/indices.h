/* Checks on tensors of indices, which a kernel then trusts. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* Whether the indices are integers. `what` names one of them in the error. */
bool indices_check_dtype(hp_ctx *c, const tensor *indices, const char *what);

/* Whether each element of the dense int64 `indices` is from 0 to limit - 1, or is *exempt. It
 * waits for a GPU only if they have no mirror. */
bool indices_check_range(hp_ctx *c, const tensor *indices, int64_t limit, const int64_t *exempt,
                         const char *what);
