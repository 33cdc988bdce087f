/* The flags that each of hptrain's commands takes. */
#pragma once

#include "hptrain/settings.h"

/* The flags whose values are words. */
typedef struct words {
    bool saves_nothing;
    const char *schedule;
    const char *betas;
    const char *precision;
    const char *recompute;
    const char *pipeline;
    const char *out_dtype;
} words;

/* Of the command in `s`; argv begins with the word before them. Exits on wrong usage. */
void flags_read(settings *s, words *given, int argc, char **argv);
