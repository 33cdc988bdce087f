/* Runs a caller's collective, at once or in the background. */
#pragma once

#include "comm/group.h"

/* With `out`, it starts a copy of the call and leaves the work there. It takes over `starts`, the
 * block from the context's allocator that holds the call's lists, or NULL. */
void work_submit(hp_ctx *c, lane *carrier, collective *call, int64_t *starts, hp_work **out);
