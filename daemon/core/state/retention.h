/* Retention: forgets the ended jobs and the events that are too old or too many. */
#pragma once

#include "daemon/core/state/job.h"

void retention_prune(core *self);
