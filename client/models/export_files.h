/* The files beside an exported model's weights: its config, tokenizer and so on. */
#pragma once

#include "hp/models.h"
#include "runtime/context.h"

/* Copies every file of `source` but its weights, and last config.json, which gets `dtype`. The
 * copies say what the options' tokenizer was trained with. */
bool export_files_copy(hp_ctx *c, const char *source, const char *folder, hp_dtype dtype,
                       const hp_model_save_options *options);

/* Copies only the tokenizer, the chat template and generation_config.json, as beside an adapter. */
bool export_files_copy_tokenizer(hp_ctx *c, const char *source, const char *folder,
                                 const hp_model_save_options *options);
