/* Structs that begin with their own size, so that they can grow from release to release. */
#pragma once

#include "hp/base.h"

/* Copies a caller's struct, or NULL, into ours, and zeroes what the caller's lacks. A larger one
 * is accepted if the fields that we do not know are zero. It copies even if the context holds an
 * error, so that a payload's destructor can be called. Returns ctx_ok. */
bool sized_read(hp_ctx *c, void *ours, size_t our_size, const void *theirs, const char *type);

/* Fills as much of a caller's struct, unless it is NULL, as both sides know. */
bool sized_write(hp_ctx *c, void *theirs, const void *ours, size_t our_size, const char *type);

#define SIZED_READ(c, ours, theirs, type) sized_read(c, ours, sizeof *(ours), theirs, type)
#define SIZED_WRITE(c, theirs, ours, type) sized_write(c, theirs, ours, sizeof *(ours), type)
