/* The date that some chat templates print. A run keeps that of its first day, so that a resume and
 * a newcomer get the same tokens. */
#pragma once

#include "hptrain/invocation/run.h"

/* Every worker calls both, around its first reading of the data. One of them takes the date from
 * the run's checkpoint or from the job: the first if the run's folder is known, and the second if
 * the data names it. The second returns whether the data has to be read again, for another date. */
hp_status chat_date_settle_before_data(hp_ctx *c, hptrain_run *self);
bool chat_date_settle_after_data(hp_ctx *c, hptrain_run *self);
