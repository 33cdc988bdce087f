/* Builds the model that a config.json describes: one that the program has registered, GPT-2, or a
 * family of the decoder. */
#pragma once

#include <jansson.h>

#include "hp/models.h"
#include "io/config.h"

/* Builds it in the file's context, and sets the sizes and `blocks` of `info`. After an error the
 * caller destroys what there is of the model.
 *
 * Returns every setting that decides the model, under its name in config.json, for json_decref; or
 * NULL. Checkpoints store that object as their section "model". */
json_t *architectures_build(const config *file, hp_model_info *info, hp_module **out);

/* Whether the program has registered a builder for this model_type. */
bool architectures_is_registered(const hp_ctx *c, const char *model_type);
