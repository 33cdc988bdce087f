/* The files of --data and --val-data, and the samples that are held out. */
#pragma once

#include "hptrain/run.h"

/* After the tokenizer. Makes the data to train on, and the validation if there is any. It settles
 * --seq-len, --micro-batch and --val-samples. */
hp_status data_load_for_training(hp_ctx *c, run *self);

/* Instead, for `hptrain eval`: makes the validation the samples that are to be measured. */
hp_status data_load_for_eval(hp_ctx *c, run *self);

/* Instead, for `hptrain tokenize`: gives the visitor what would train. */
hp_status data_visit(hp_ctx *c, run *self, hp_dataset_visitor visit, void *payload);
