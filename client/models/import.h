/* Fills a model from the weights of a Hugging Face folder. */
#pragma once

#include "io/weight_files.h"
#include "models/adapter.h"
#include "nn/module.h"

/* All zeros is a folder without weights. */
typedef struct import_source {
    const char *folder;
    weight_files weights;
    adapter beside;     /* a PEFT adapter that is merged into the weights */
    bool keeps_adapter; /* that is read into the model's own adapters instead */
    const tensor *only; /* unless it is NULL, import_load reads this parameter alone */
    bool refuses_heads; /* a classifier's or other head among the weights is an error */
    bool warns;         /* of other unused tensors, and of buffers that the weights lack */
} import_source;

/* Checks names, dtypes and shapes against the model, and reads only the headers. */
bool import_check(hp_ctx *c, import_source *source, hp_module *model);

/* Reads this worker's part of each parameter and buffer, but for the compact ones. The model's own
 * adapters get their starting values. */
bool import_load(hp_ctx *c, import_source *source, hp_module *model);
