/* A model's base weights: the frozen matrices that hp_model_set_base_dtype has made compact. */
#pragma once

#include "nn/module.h"

/* Gives the model's base weights their values, if it has any that lack them. They come from the
 * folder that was named for them, which `folder` has to be. */
bool base_weights_load(hp_ctx *c, hp_module *model, const char *folder);

/* Whether `value` is a base weight of the model whose values differ from the original ones. */
bool base_weights_are_rounded(const hp_module *model, const tensor *value);

/* A new tensor with `count` rows of such a weight from `first` on, as they were before rounding. */
tensor *base_weights_read_original(hp_ctx *c, const hp_module *model, const tensor *value,
                                   int64_t first, int64_t count);
