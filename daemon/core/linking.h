/* Leads a generation's members through the stages in which they set up and test their links, and
 * falls back to a slower route where one does not work. */
#pragma once

#include "daemon/core/state/job.h"

/* Handles a Link request, a member's report on one stage. */
bool linking_handle_link(core_rpc *rpc);

/* Runs at each tick. It expels members that do not come to link, or fails the job. */
void linking_check(core *self, core_job *job);
