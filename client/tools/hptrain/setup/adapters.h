/* A run's adapters: a new one from --lora, or a PEFT adapter that --model names; and the tokens
 * whose rows train with it. */
#pragma once

#include <jansson.h>

#include "hptrain/invocation/run.h"

/* Call it before the model is read. If --model has only an adapter, that becomes `adapter` and its
 * base `model`, and training takes its rank, alpha and dropout. It settles `tokenizer_folder` and
 * the other flags of LoRA. Every worker calls it. */
hp_status adapters_open(hp_ctx *c, hptrain_run *self);

/* Gives the model that has just been made its new adapters, and any `trained_tokens`. */
hp_status adapters_add(hp_ctx *c, hptrain_run *self);

/* Once the data is known: sets `trained_tokens` as --lora-tokens asks, and makes them train.
 * `reading` are the options that the model was made with. */
hp_status adapters_choose_tokens(hp_ctx *c, hptrain_run *self, const hp_model_options *reading);

/* The settings of the adapters besides rank and alpha, as a new object for the section "flags". */
json_t *adapters_describe(const hptrain_run *self);

/* Takes those from a checkpoint's settings. */
void adapters_take_settings(hptrain_run *self, const json_t *stored);
