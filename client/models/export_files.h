/* The files beside an exported model's weights: its config, tokenizer and so on. */
#pragma once

#include <jansson.h>

#include "hp/tokenizer.h"
#include "nn/layer.h"

/* Copies every file of `source` but its weights, and last config.json, which gets `dtype`. Unless
 * `tokenizer` is NULL, the copies say what it was trained with; see hp_model_save_options. */
bool export_files_copy(hp_ctx *c, const char *source, const char *folder, hp_dtype dtype,
                       const hp_tokenizer *tokenizer);

/* Writes adapter_config.json, for layers at these paths with the settings of `adapted`. */
bool export_files_describe_adapter(hp_ctx *c, const char *source, const char *folder,
                                   const layer *adapted, json_t *paths);
