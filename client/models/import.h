/* Fills a model from the weights of a Hugging Face folder. */
#pragma once

#include "io/weight_files.h"
#include "models/adapter.h"
#include "nn/module.h"

/* All zeros is a folder without weights. */
typedef struct import_source {
    const char *folder;
    weight_files weights;
    adapter beside;
    bool refuses_heads; /* such as a classifier's, which the model has no use for */
    bool warns;         /* of other tensors that it has no use for, and of buffers that they lack */
} import_source;

/* Reads only the headers. */
bool import_check(hp_ctx *c, import_source *source, hp_module *model);

/* Reads this worker's part of each parameter and buffer. The model's own adapters get their
 * starting values. */
bool import_load(hp_ctx *c, import_source *source, hp_module *model);
