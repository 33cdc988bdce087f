/* Fills a model from the weights of a Hugging Face folder. */
#pragma once

#include "io/weight_files.h"
#include "nn/module.h"

/* Reads only the headers. It warns of tensors that the model has no use for. */
bool import_check(hp_ctx *c, const weight_files *files, hp_module *model, const char *folder);

/* Reads this worker's part of each parameter. Adapters get their starting values. */
bool import_load(hp_ctx *c, const weight_files *files, hp_module *model, const char *folder);
