/* The adapter_config.json with which PEFT loads a model's adapters. */
#pragma once

#include <jansson.h>

#include "hp/models.h"

/* The settings of the adapters of `model`, which was made from the folder `source`, for
 * json_decref. NULL after an error, as when it has none. */
json_t *adapter_settings_describe(hp_ctx *c, hp_module *model, const char *source,
                                  const hp_model_save_options *options);

/* Writes them into `folder`. */
bool adapter_settings_write(hp_ctx *c, const json_t *settings, const char *folder);
