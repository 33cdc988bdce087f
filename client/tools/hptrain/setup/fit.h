/* Makes a run fit in memory, in ways that change no bit. */
#pragma once

#include "hptrain/invocation/run.h"

/* Call it once the model is planned and wrapped. A run that is short of memory saves without a
 * snapshot. If that is not enough it recomputes its blocks, unless a flag says how to. If it still
 * does not fit, the error names the flags with which it would. Every worker calls it. */
hp_status fit_in_memory(hp_ctx *c, hptrain_run *self);

/* The bytes that some ranks of a dry run need. All zeros is no rank. */
typedef struct run_need {
    int64_t host;   /* of a host that has them all */
    int64_t device; /* the most that one needs of its GPU */
} run_need;

void fit_add_rank(run_need *need, const hptrain_run *self, const hp_memory_estimate *estimate);

/* For a dry run: says so if the real run would recompute or stop. The host memory of several
 * workers is judged only by --memory-limit, as they may be meant for other hosts. Each is taken to
 * have a GPU like this process's to itself. */
void fit_foretell(hp_ctx *c, const hptrain_run *self, run_need needed);
