/* The small files beside a saved model's weights. */
#pragma once

#include <jansson.h>

#include "nn/layer.h"

/* The tokenizer's files, and last config.json with its dtype set. */
bool side_files_copy(hp_ctx *c, const char *source, const char *folder, hp_dtype dtype);

/* adapter_config.json, for layers at these paths with these settings. */
bool side_files_describe_adapter(hp_ctx *c, const char *source, const char *folder,
                                 const layer *adapted, json_t *paths);
