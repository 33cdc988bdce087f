/* Asks for a reconfiguration, that is for a new generation. reconcile.h begins it once the current
 * event has been handled, so that several causes make one generation. */
#pragma once

#include "daemon/core/state/job.h"

/* Asks for a generation after a failure, or fails a job whose recoveries lead nowhere. */
void reconfigure_after_failure(core *self, core_job *job, const char *cause);

/* Asks for a generation with new links. A job that is not protected starts over, or fails. */
void reconfigure_links(core *self, core_job *job, int32_t rank, const char *cause);

/* Abandons the running step of a job that has been told to stop, and does not know it yet. */
void reconfigure_to_stop(core *self, core_job *job);

/* Notes that the active set lacks state which a newcomer may have, and asks for a generation if a
 * newcomer could join it. */
void reconfigure_for_newcomer(core *self, core_job *job, const char *reason);
