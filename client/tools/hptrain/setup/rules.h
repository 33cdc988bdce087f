/* Which release's rules a run follows. A checkpoint of 0.1.0 resumes with the tokens, length,
 * split, schedule and weight decay that it was made with, and so does every later checkpoint of its
 * run. */
#pragma once

#include <jansson.h>

#include "hptrain/invocation/run.h"

/* The key that holds a run's rules, in a checkpoint's section "hptrain". */
#define RULES_KEY "rules"

/* The value of that key: the release that brought the rules in. */
const char *rules_release(run_rules rules);

/* Sets `rules` and the changed defaults to those of a checkpoint's settings. */
void rules_take(hptrain_run *self, const json_t *settings);

/* The section "hptrain" of a run's settings, as a new object: its rules, and what it has of each
 * default that has changed since. */
json_t *rules_describe(const hptrain_run *self);

/* Call it before the model is read. It sets `rules` and the changed defaults, and under those of
 * 0.1.0 the schedule that the run began with. Every worker calls it, and one whose disk has no
 * checkpoint learns them from the job. */
hp_status rules_read(hp_ctx *c, hptrain_run *self);
