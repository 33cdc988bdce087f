/* The settings that have to be the same on every worker of a job, and in a run that is resumed. */
#pragma once

#include <jansson.h>

#include "hptrain/invocation/run.h"

/* The key of the date that a run's chat template prints, in a checkpoint's section "flags". */
#define CHAT_DATE_KEY "chat_date"

/* Compares this worker's files and flags with the other workers', and hashes the weights for that.
 * The next five functions need that hash. */
hp_status run_settings_agree(hp_ctx *c, hptrain_run *self);

/* Compares config.json with the other workers'. In training it comes last, as a shape that differs
 * says more than a hash. */
hp_status run_settings_agree_on_config(hp_ctx *c, const hptrain_run *self);

/* Compares all that decides the weights with the checkpoint, and has later ones store it. */
hp_status run_settings_require(hp_ctx *c, const hptrain_run *self);

/* Whether all that decides the weights is as in a checkpoint's `stored` settings. If not, `why` is
 * worded to follow "since". */
bool run_settings_match(const hptrain_run *self, const json_t *stored, failure *why);

/* Compares only config.json, the starting weights and the tokenizer with the checkpoint. */
hp_status run_settings_require_model(hp_ctx *c, const hptrain_run *self);

/* A hash of all that decides the weights, the number of steps included. */
uint64_t run_settings_hash(const hptrain_run *self);

/* As run_settings_hash, for a run whose tokens depend on the date. Call it as soon as the data is
 * read: it takes the records for the tokens, and the flags before any follows from those. */
uint64_t run_settings_hash_undated(hp_ctx *c, const hptrain_run *self);

/* Sets the flags that decide which model a checkpoint is of, from its stored settings. */
void run_settings_take_model_flags(hptrain_settings *s, const json_t *stored);
