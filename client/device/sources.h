/* The kernels' sources, which the build embeds in the library, and the texts that a driver gets.
 *
 * A source that is compiled in several variants declares them in comments, one line for each set of
 * macros. `|` separates a macro's values, so this line stands for six variants:
 *
 *     VARIANTS: TRANSPOSED=0|1 FORMAT=0|1|2
 *
 * No other variant can be launched, so a check that compiles the declared ones misses nothing. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"

typedef struct gpu_source {
    const char *path; /* as an #include names it */
    const char *text;
} gpu_source;

/* Every embedded file, headers too. The last has a NULL path. device/embed.cmake defines it. */
extern const gpu_source gpu_sources[];

/* The embedded file of that path, or NULL. */
const gpu_source *gpu_source_find(const char *path);

/* Whether the source defines kernels, and is not only for others to include. */
bool gpu_source_has_kernels(const gpu_source *source);

/* Gives the variants from 0 on, as in "TRANSPOSED=1 FORMAT=0", and false after the last. A source
 * that declares none has the one variant "". */
bool gpu_source_variant(const gpu_source *source, int index, phrase *out);

/* The whole text to compile: the variant's macros, the dialect, and the source with its includes
 * expanded. It is for free(). NULL if the variant is not declared, or for lack of memory. */
char *gpu_source_expand(const gpu_source *source, const char *variant, failure *why);
