/* hptrain's command line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { BYTE_TOKENS = 256 };

typedef struct settings {
    const char *model;
    const char *data;
    const char *metrics; /* or NULL */
    int64_t length;      /* 0 until the model is known, unless it was given */
    int64_t micro_batch;
    int64_t global_batch;
    int64_t steps; /* 0 until the data is known, if `epochs` is not 0 */
    double epochs;
    int64_t seed;
    bool in_order;
    bool is_bfloat16;

    double learning_rate;
    bool is_cosine;
    int64_t warmup; /* -1 until the steps are known, unless it was given */
    double betas[2];
    double weight_decay;
    double clip;

    int64_t sample_length;
    const char *prompt;
    double temperature;
} settings;

/* Exits on wrong usage. */
settings settings_parse(int argc, char **argv);
