/* The steps of a run that a verification takes again, and the checkpoints at their ends. */
#pragma once

#include "common/files/checkpoint_folder.h"
#include "common/files/step_log.h"
#include "hptrain/invocation/run.h"

typedef struct checkpoint_span {
    manifest first; /* all zeros, and so of step 0, if the span begins at the starting weights */
    manifest last;
    step_log *log;  /* of `last`. It has the conditions of every step of the span */
    failure change; /* names one of the two if a later checkpoint shows it changed; or empty */
} checkpoint_span;

/* Chooses the span that the flags ask for, and a mesh on which its steps keep their bits. It
 * refuses steps that cannot be repeated exactly. Close the span in any case. */
hp_status span_open(hp_ctx *c, hptrain_run *self, checkpoint_span *out);
void span_close(checkpoint_span *self);

/* As in "steps 101 to 200". */
phrase span_describe(const checkpoint_span *self);
