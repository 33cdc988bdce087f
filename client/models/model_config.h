/* A model's config.json, and the keys of it that no one architecture owns. */
#pragma once

#include "io/config.h"
#include "io/file.h"

/* Our own key. It is true in the export of a model that was trained on bytes, where the folder
 * would suggest otherwise. */
#define BYTE_TOKENS_KEY "hp_byte_tokens"

/* Names a file to take the weights from, in place of model.safetensors. */
#define WEIGHTS_FILE_KEY "transformers_weights"

typedef struct model_config {
    file_path path;
    config keys;
} model_config;

/* Opens a folder's config.json. If there is none and that `is_optional`, every key is missing.
 * Close `keys` whether or not that succeeds. */
bool model_config_open(hp_ctx *c, model_config *self, const char *folder, bool is_optional);

/* Migration: edits the keys so that they mean today what they meant to release 0.1.0. */
void model_config_migrate_0_1(model_config *self);

/* Refuses by name what makes the model other than a causal language model. */
bool model_config_check_supported(const model_config *self);
