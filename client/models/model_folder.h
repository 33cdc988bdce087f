/* Reads single parameters from a Hugging Face folder, for the rest of the library. */
#pragma once

#include "hp/models.h"
#include "tensor/tensor.h"

/* As hp_model_load_with, for the one parameter `value` of a model that hp_model_create has checked
 * against the folder. It is an error if the folder has no weights. */
bool model_folder_load_one(hp_ctx *c, hp_module *model, const char *folder,
                           const hp_model_options *options, const tensor *value);
