/* The tokenizer and weights of --model's folder, and the folder that a run exports. */
#pragma once

#include "hptrain/run.h"

/* Makes `tokenizer` and `tokens`. Unlike run_load_tokenizer, it needs no model. */
hp_status run_create_tokenizer(hp_ctx *c, run *self);

/* After hp_module_to_empty: gives `model` the weights that the run starts from. */
hp_status run_load_weights(hp_ctx *c, const run *self, hp_module *model);

/* A hash of the files that those come from, or 0 if they are random. Every worker calls it. */
uint64_t run_hash_weights(hp_ctx *c, const run *self);

/* Writes the model to `folder`, with any adapter merged in. Every worker calls it. config.json gets
 * its name last, so a folder that has one is whole. */
hp_status run_export_model(hp_ctx *c, const run *self, const char *folder);
