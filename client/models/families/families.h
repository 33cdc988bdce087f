/* The families of models that the decoder serves. Each is a file of this folder. */
#pragma once

#include "models/decoder/config.h"

extern const decoder_family FAMILY_GEMMA2, FAMILY_GEMMA3, FAMILY_GEMMA3_TEXT, FAMILY_GRANITE,
    FAMILY_LLAMA, FAMILY_MINISTRAL, FAMILY_MISTRAL, FAMILY_OLMO2, FAMILY_PHI3, FAMILY_QWEN2,
    FAMILY_QWEN3, FAMILY_SMOLLM3;

/* The family of a model_type, which may be NULL; or NULL. */
const decoder_family *families_find(const char *model_type);

/* All their model types, with commas between them. */
phrase families_list(void);
