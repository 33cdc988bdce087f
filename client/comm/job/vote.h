/* A worker's side of the two-phase commit: it votes, and waits for hpd's commit decision. */
#pragma once

#include "comm/job/job.h"

/* What a worker needs of hpd's Decision. */
typedef struct commit_decision {
    uint64_t peak_rss; /* the largest voter's */
    bool should_stop;  /* a voter or an operator has asked for a stop */
    bool is_stopped;   /* the job is to take no more steps */
} commit_decision;

/* Votes yes, and waits for all the others. True if hpd has committed, even if the generation has
 * ended since. `out` may be NULL. */
bool vote_to_commit(hp_ctx *c, Hpd__Vote *vote, commit_decision *out);
