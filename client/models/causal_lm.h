/* The root of every language model: a decoder, and then the head "lm_head". */
#pragma once

#include "hp/models.h"

typedef struct causal_lm_settings {
    int64_t vocabulary;
    double softcap;       /* of the logits; 0 is none */
    int64_t short_length; /* not 0: the limit that the decoder gives kv_cache_mark_long */
} causal_lm_settings;

/* Creates the root, whose first child has to be the decoder. */
hp_status causal_lm_create(hp_ctx *c, const causal_lm_settings *settings, hp_module **out);
