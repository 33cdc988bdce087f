/* The first half of a two-phase commit: collects every member's vote on a step, a recovery or
 * another operation, which then counts for all of them or for none. */
#pragma once

#include "daemon/core/state/job.h"

/* Handles a Vote request. */
bool vote_handle_vote(core_rpc *rpc);

/* Commits a round that is complete, and gives up one that can no longer end or takes too long. */
void vote_check(core *self, core_job *job);
