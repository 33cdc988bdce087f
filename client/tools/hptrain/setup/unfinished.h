/* The folder of a run that has not come to its end. It has checkpoints, and no model or an older
 * one, so it also has a note of the folder that the run started from. */
#pragma once

#include "hptrain/invocation/run.h"

/* The first writes that note in --out, with what origin_record writes, and the second removes it
 * once the model is written. */
hp_status unfinished_mark(hp_ctx *c, const hptrain_run *self);
void unfinished_unmark(const hptrain_run *self);

/* Whether the run in `out` has that note. */
bool unfinished_is_marked(const char *out);

/* Call it before the model is read. If --model is such a folder, it sets `checkpoints` and the
 * flags that the run had, so that the model is the one that the run started from. Training from
 * such a folder is refused. */
hp_status unfinished_open(hp_ctx *c, hptrain_run *self);

/* After unfinished_open: gives the model the weights of the run's last checkpoint. */
hp_status unfinished_load(hp_ctx *c, const hptrain_run *self);
