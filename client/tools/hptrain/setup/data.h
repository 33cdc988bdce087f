/* The files of --data and --val-data, and the samples that are held out. */
#pragma once

#include "hptrain/invocation/run.h"

/* Call it once there is a tokenizer. It makes the data to train on, and the validation if there is
 * any, and settles --seq-len, --micro-batch and --val-samples. */
hp_status data_load_for_training(hp_ctx *c, hptrain_run *self);

/* For `hptrain eval`: makes the validation the samples that are to be measured. */
hp_status data_load_for_eval(hp_ctx *c, hptrain_run *self);

/* For `hptrain tokenize`: gives the visitor what would train. */
hp_status data_visit(hp_ctx *c, hptrain_run *self, hp_dataset_visitor visit, void *payload);

/* The tokens in the longest sample, for which memory and stages are planned. Without data it is
 * --seq-len, or a text's default. */
int64_t data_planned_length(const hptrain_run *self);
