/* Settings from environment variables. An empty variable counts as unset. */
#pragma once

#include "hp/base.h"

/* NULL if it is unset. */
const char *environment_text(const char *name);

/* Both leave *value alone if the variable is unset, and fail if it is out of range. */
bool environment_integer(hp_ctx *c, const char *name, int64_t minimum, int64_t maximum,
                         int64_t *value);
bool environment_seconds(hp_ctx *c, const char *name, double *value);
