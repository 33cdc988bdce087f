/* The flags that each of hptrain's commands takes. */
#pragma once

#include "hptrain/invocation/settings.h"

/* The flags that settings_parse has yet to interpret, most of them words. */
typedef struct flag_words {
    bool saves_nothing;
    const char *last_batch;
    const char *schedule;
    const char *betas;
    const char *precision;
    const char *math;
    const char *base_dtype;
    const char *recompute;
    const char *pipeline;
    const char *out_dtype;
    const char *quantize;
} flag_words;

/* Reads the flags of the command in `s`. argv begins with the word before them. Exits on wrong
 * usage. */
void flags_read(hptrain_settings *s, flag_words *given, int argc, char **argv);
