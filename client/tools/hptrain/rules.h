/* Which release's rules a run follows. A checkpoint of 0.1.0 resumes with the tokens, length,
 * split, schedule and weight decay that it was made with, and so does every later checkpoint of its
 * run. */
#pragma once

#include "common/files/checkpoint_folder.h"
#include "hptrain/run.h"

run_rules rules_of(const manifest *found);

/* Before the model is read. Sets `rules`, and under those of 0.1.0 the schedule that the run began
 * with. Every worker calls it, and one whose disk has no checkpoint learns them from the job. */
hp_status rules_read(hp_ctx *c, run *self);

/* Has the run's checkpoints store them. */
hp_status rules_require(hp_ctx *c, const run *self);
