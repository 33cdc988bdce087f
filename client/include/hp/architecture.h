/* Architectures of your own, which hp_model_create then builds from folders as it does the
 * library's. Loading, saving, hp_model_loss, LoRA, the key-value cache and the parallel plans work
 * on them too. docs/families.md has an example. */
#pragma once

#include "hp/module.h"

/* A config.json that is being read. It lasts for one call of a builder. */
typedef struct hp_config hp_config;

/* Each gives the value of a key, or `otherwise` if that is missing or null. Dots lead into objects,
 * as in "rope_parameters.rope_theta". Another type or a value out of range is an error that names
 * the file and the key. The values that they give become hp_model_info's settings, so a checkpoint
 * notices a change of one. A text lasts as long as the config. */
HP_API int64_t hp_config_integer(hp_ctx *c, hp_config *config, const char *key, int64_t otherwise,
                                 int64_t minimum, int64_t maximum);
HP_API double hp_config_number(hp_ctx *c, hp_config *config, const char *key, double otherwise,
                               double minimum, double maximum);
HP_API bool hp_config_switch(hp_ctx *c, hp_config *config, const char *key, bool otherwise);
HP_API const char *hp_config_text(hp_ctx *c, hp_config *config, const char *key,
                                  const char *otherwise);

/* For a setting that the builder does not implement: it is an error that names the key, unless that
 * is missing, null, false, zero or empty. */
HP_API hp_status hp_config_refuse(hp_ctx *c, hp_config *config, const char *key);

/* What a builder tells of the model that it has built. */
typedef struct hp_architecture_info {
    uint64_t size;
    int64_t vocabulary;
    int64_t max_length;
    const char *blocks;   /* a pattern for its repeated blocks; a constant */
    double logit_softcap; /* not 0: the logits are softcap * tanh(the head's / softcap) */
} hp_architecture_info;

/* Adds two children to the root `model`, and fills `info`. The first maps tokens [batch, length] to
 * [batch, length, width], and the second, the head, maps that to logits. Tokens may see each other
 * only through hp_kv_cache_attention, and take their positions from hp_kv_cache_positions.
 *
 * It runs on meta. Parameters are later read from the folder by their paths, or drawn. */
typedef hp_status (*hp_architecture_builder)(hp_ctx *c, void *payload, hp_config *config,
                                             hp_module *model, hp_architecture_info *info);

/* Has this context build the folders of a `model_type` with `build`, in place of any earlier
 * builder, the library's included. `payload` has to last as long as the context. Every worker
 * registers the same. */
HP_API hp_status hp_architecture_register(hp_ctx *c, const char *model_type,
                                          hp_architecture_builder build, void *payload);
