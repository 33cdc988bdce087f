/* The flags with which a run that does not fit in memory would. */
#pragma once

#include "hptrain/invocation/run.h"
#include "hptrain/setup/trial.h"

/* A sentence that names them, for a worker that needs `bytes` and has found `room`. It makes no
 * collective call, and leaves no error. */
failure remedies_describe(hp_ctx *c, const hptrain_run *self, memory_kind kind, int64_t bytes,
                          const hp_memory_room *room);
