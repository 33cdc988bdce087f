/* The frequencies of the rotary position embedding (RoPE), as a config.json sets them. */
#pragma once

#include "io/config_reader.h"

enum { ROPE_MOST_PAIRS = 256, YARN_BETA_FAST = 32, YARN_BETA_SLOW = 1 };

typedef enum rope_type {
    ROPE_DEFAULT,
    ROPE_LINEAR,
    ROPE_LLAMA3,
    ROPE_YARN,
    ROPE_LONGROPE,
    ROPE_TYPES
} rope_type;

/* RoPE's settings, under the names of `transformers`. */
typedef struct rope_settings {
    rope_type type;
    int64_t pairs; /* of a head's elements that are rotated */
    double theta;
    double factor;
    double attention_factor; /* multiplies the cosines and sines */
    double original_max_position_embeddings;

    double low_freq_factor; /* these two are llama3's */
    double high_freq_factor;

    double beta_fast; /* these three are YaRN's */
    double beta_slow;
    bool truncate;

    /* LongRoPE's, for sequences of up to the original length and for longer ones. */
    double short_factor[ROPE_MOST_PAIRS];
    double long_factor[ROPE_MOST_PAIRS];
} rope_settings;

/* How a family of models reads those settings. */
typedef struct rope_rules {
    double theta;            /* the default */
    double sliding_theta;    /* not 0: sliding layers have their own settings, with this default */
    double original_length;  /* not 0: the default of original_max_position_embeddings */
    bool may_be_partial;     /* it has partial_rotary_factor */
    bool has_old_type_names; /* "su" and "yarn" mean LongRoPE */
} rope_rules;

/* What RoPE's settings depend on. */
typedef struct rope_model {
    const rope_rules *rules;
    int64_t head_dim; /* even, and at most twice ROPE_MOST_PAIRS */
    int64_t max_length;
} rope_model;

/* Reads the settings of the layers with full attention, and of those with a sliding window. */
bool rope_read(config_reader *reader, const rope_model *model, rope_settings *full,
               rope_settings *sliding);

/* Computes a frequency for each pair. `is_long` chooses between LongRoPE's two sets. */
void rope_compute_frequencies(const rope_settings *self, bool is_long, float *frequencies);

/* The attention_factor that YaRN has for a `factor`, unless the settings give another. */
double rope_yarn_attention_factor(double factor);

/* The most tokens in a sequence that gets LongRoPE's short factors; 0 for the other types. */
int64_t rope_short_length(const rope_settings *self);
