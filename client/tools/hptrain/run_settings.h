/* What has to be the same on every worker, and in a run that is resumed. */
#pragma once

#include "hptrain/run.h"

/* Compares this worker's files and flags with the others', and hashes the weights for that. */
hp_status facts_agree(hp_ctx *c, run *self);

/* The same for config.json. In training it comes last, as a shape says more than a hash. */
hp_status facts_agree_on_config(hp_ctx *c, const run *self);

/* Compares all that decides the weights with the checkpoint, and has the next ones store it. */
hp_status facts_require(hp_ctx *c, const run *self);

/* After facts_agree: compares only config.json, the weights and the tokenizer with it. */
hp_status facts_require_model(hp_ctx *c, const run *self);

/* After facts_agree: a hash of all that decides the weights, the number of steps included. */
uint64_t facts_hash(hp_ctx *c, const run *self);
