/* The model, tokenizer and weights in the folder of --model, and the folder that a run exports. */
#pragma once

#include "hptrain/invocation/run.h"

/* Makes `model` and `info`. The model is on meta, and gets memory once the run is known to fit. */
hp_status model_build(hp_ctx *c, hptrain_run *self);

/* After model_build: makes the tokenizer, and checks that it suits the model. */
hp_status model_load_tokenizer(hp_ctx *c, hptrain_run *self);

/* Makes `tokenizer` and `tokens`. Unlike model_load_tokenizer, it needs no model. */
hp_status model_create_tokenizer(hp_ctx *c, hptrain_run *self);

/* Once the data is known: under LoRA, makes the rows of the tokens of --lora-tokens train too. */
hp_status model_choose_trained_tokens(hp_ctx *c, hptrain_run *self);

/* How the run reads the folder. */
hp_model_options model_reading_options(const hptrain_run *self);

/* After hp_module_to_empty: gives `model` the weights that the run starts from. */
hp_status model_load_weights(hp_ctx *c, const hptrain_run *self, hp_module *model);

/* A hash of the files that the starting weights come from, or 0 if they are random. Every worker
 * calls it. */
uint64_t model_hash_weights(hp_ctx *c, const hptrain_run *self);

/* Writes the model to `folder`, with any adapter merged in. Every worker calls it. config.json gets
 * its name last, so a folder that has one is whole. */
hp_status model_export(hp_ctx *c, const hptrain_run *self, const char *folder);

/* Writes only the adapter, as PEFT loads it, with the tokenizer and the chat template. */
hp_status model_export_adapter(hp_ctx *c, const hptrain_run *self, const char *folder);
