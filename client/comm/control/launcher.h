/* What a launcher other than hpctl tells a worker through its environment. */
#pragma once

#include "common/text/text.h"
#include "hp/base.h"

typedef struct launcher {
    const char *name; /* NULL if none has started this process */
    const char *rank_variable;
    int64_t rank;
    int64_t world_size; /* or 0 */
    phrase job;         /* or empty */
} launcher;

/* Takes everything from the innermost launcher. False if its variables make no sense. */
bool launcher_find(hp_ctx *c, launcher *out);
