/* The weights of a model that also sees images, of which only the text part is built. */
#pragma once

#include "io/config.h"
#include "io/weight_files.h"

/* Whether a config.json is that of such a model. */
bool multimodal_is(const config *file);

/* Lists the tensors of the text part under the paths of their parameters, which are those that
 * `transformers` has in memory and PEFT in its adapters. */
bool multimodal_rename(hp_ctx *c, weight_files *weights);

/* The name that `transformers` stores the parameter at `path` under. */
file_path multimodal_stored_name(const char *path);

/* Whether a stored tensor belongs to the parts that see images. */
bool multimodal_is_vision(const char *name);

/* For an export: these add those tensors of `weights` to a header, and copy their bytes. */
bool multimodal_describe_vision(hp_ctx *c, const weight_files *weights, safetensors_header *header);
bool multimodal_copy_vision(hp_ctx *c, const weight_files *weights, output_file *to);
