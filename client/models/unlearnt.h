/* Tells from a model's weights which tokens it has never learnt. */
#pragma once

#include "io/weight_files.h"
#include "nn/module.h"
#include "tokenizer/tokenizer.h"

/* Sets is_unlearnt[i] if tokens[i] is so by the rule of hp_model_find_unlearnt, and leaves the
 * others alone. `model` gives only names and shapes. */
bool unlearnt_mark(hp_ctx *c, const weight_files *weights, hp_module *model,
                   const hp_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                   bool *is_unlearnt);
