/* What each architecture gives hp_model_create. */
#pragma once

#include "hp/models.h"
#include "io/config.h"

enum { LARGEST_SIZE = 1 << 24, MOST_LAYERS = 4096 };

/* For hp_model_info. Checkpoints store it, so zeros at the end do not count: a setting that is
 * added at the end of a struct, and whose zero is the old behaviour, leaves old hashes as they are.
 */
uint64_t builder_hash_settings(const void *settings, size_t size);

/* Builds the model that a config.json describes, in that file's context. A missing key has the
 * default of `transformers`. After an error the caller destroys what there is of the model. */
typedef void model_builder(const config *file, hp_model_info *facts, hp_module **out);
