/* Settings from environment variables. An empty variable counts as unset. */
#pragma once

#include "hp/base.h"

/* The variable's value, or NULL if it is unset. */
const char *environment_text(const char *name);

/* Read a number into *value, or leave that alone if the variable is unset. A value out of range is
 * an error. */
bool environment_integer(hp_ctx *c, const char *name, int64_t minimum, int64_t maximum,
                         int64_t *value);
bool environment_seconds(hp_ctx *c, const char *name, double *value);
