/* The folder of a run that has not come to its end. It has checkpoints, and no model or an older
 * one, so it also has a note of the folder that the run started from. */
#pragma once

#include "hptrain/run.h"

/* Leave that note in --out, and take it away once the model is written. */
hp_status unfinished_mark(hp_ctx *c, const run *self);
void unfinished_unmark(const run *self);

/* Before the model is read. If --model is such a folder, it sets the flags that the run had, so
 * that the model is the one that it started from, and `checkpoints`. Training from it is refused.
 */
hp_status unfinished_open(hp_ctx *c, run *self);

/* Gives that model the weights of the run's last step. */
hp_status unfinished_load(hp_ctx *c, const run *self);
