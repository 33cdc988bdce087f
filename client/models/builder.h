/* The function that each architecture gives hp_model_create. */
#pragma once

#include <jansson.h>

#include "hp/models.h"
#include "io/config.h"

enum { LARGEST_SIZE = 1 << 24, MOST_LAYERS = 4096 };

/* Builds the model that a config.json describes, in that file's context, and sets the sizes and
 * `blocks` of `info`. A missing key has the default of `transformers`. After an error the caller
 * destroys what there is of the model.
 *
 * Returns every setting that decides the model, under its name in config.json, for json_decref; or
 * NULL. Checkpoints store that object as their section "model". */
typedef json_t *model_builder(const config *file, hp_model_info *info, hp_module **out);
