/* What each architecture gives hp_model_create. */
#pragma once

#include "hp/models.h"
#include "io/config.h"

enum { LARGEST_SIZE = 1 << 24, MOST_LAYERS = 4096 };

/* Builds the model that a config.json describes, in that file's context. A missing key has the
 * default of `transformers`. After an error the caller destroys what there is of the model. */
typedef void model_builder(const config *file, hp_model_info *facts, hp_module **out);
