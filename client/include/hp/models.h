/* Language models from and to Hugging Face folders. */
#pragma once

#include "hp/module.h"

typedef struct hp_model_info {
    uint64_t size;
    int64_t vocabulary;
    int64_t max_length;
    uint64_t settings_hash; /* of what was read from config.json, for hp_job_agree */
    const char *blocks;     /* a pattern for its repeated blocks, to wrap them by; a constant */
    int64_t has_weights;    /* 0: the folder has none, so they start random */
} hp_model_info;

typedef struct hp_model_options {
    uint64_t size;
    hp_model_info *info; /* is filled, unless it is NULL */
} hp_model_options;

/* Builds the GPT-2, Llama or Qwen2 that `folder`/config.json describes, in float32, under the names
 * that `transformers` uses and marked for tensor parallelism. It maps int64 tokens [batch, length]
 * to logits [batch, length, vocabulary]. It gets the folder's weights, unless it is built on meta;
 * then those are only checked. */
HP_API hp_status hp_model_create(hp_ctx *c, const char *folder, const hp_model_options *options,
                                 hp_module **out);

/* After hp_module_to_empty: reads this worker's part of each weight, or draws it if the folder has
 * none. Adapters get their starting values. */
HP_API hp_status hp_model_load(hp_ctx *c, hp_module *model, const char *folder);

/* A hash of the files that hold the weights, for hp_job_agree. Every worker calls it, and those
 * that see the same files share the reading. 0 without weights, and after an error. */
HP_API uint64_t hp_model_hash_weights(hp_ctx *c, const char *folder);

typedef struct hp_model_save_options {
    uint64_t size;
    int64_t dtype;         /* HP_FLOAT32, the default, HP_BFLOAT16 or HP_FLOAT16 */
    int64_t only_adapters; /* not 0: those of hp/lora.h alone, as PEFT loads them */
} hp_model_save_options;

/* Writes the weights, with any adapters merged in, and the settings and tokenizer of `source`, the
 * folder that the model was made from. Files of the same names are replaced. Every worker calls it,
 * and the leader writes. */
HP_API hp_status hp_model_save(hp_ctx *c, hp_module *model, const char *source, const char *folder,
                               const hp_model_save_options *options);
