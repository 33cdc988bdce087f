/* The chat template of a run: the model's own, or that of --chat-template. */
#pragma once

#include "hptrain/invocation/run.h"

/* Call it once there is a tokenizer, and again if `chat_date` changes. It sets `chat_template` and
 * `chat`. A model's own template that is missing or unusable is no error, as only conversations
 * need one: `no_template` then says why. */
hp_status chat_template_load(hp_ctx *c, hptrain_run *self);

/* Has a saved model take the run's template, and stop at the end of its turn. */
void chat_template_fill_save_options(const hptrain_run *self, hp_model_save_options *options);

/* A hash of the template's text, which is the same every day. */
uint64_t chat_template_hash_text(const hptrain_run *self);

/* Call it once the data is read. It logs which template renders it, and what would surprise. */
void chat_template_report(hp_ctx *c, const hptrain_run *self);
