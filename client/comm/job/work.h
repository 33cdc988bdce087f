/* Runs a caller's collective, at once or in the background. */
#pragma once

#include "comm/job/group.h"

/* The blocks that hold a call's lists. Either may be NULL. */
typedef struct call_lists {
    int64_t *starts;
    void **addresses;
} call_lists;

void call_lists_free(hp_ctx *c, call_lists lists);

/* Runs a call to its end, or with `out` starts a copy of it and leaves the work there. It takes
 * over `lists`. */
void work_submit(hp_ctx *c, communicator *used, collective *call, call_lists lists, hp_work **out);
