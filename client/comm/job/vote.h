/* Asks hpd whether something counts. */
#pragma once

#include "comm/job/job.h"

/* What a worker needs of a Decision. */
typedef struct ruling {
    uint64_t peak_rss;
    bool should_stop;
    bool is_stopped;
} ruling;

/* A vote in favour, which waits for all the others. True if it has counted, even if the generation
 * has ended since. `out` may be NULL. */
bool vote_for(hp_ctx *c, Hpd__Vote *vote, ruling *out);
