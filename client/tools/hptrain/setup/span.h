/* The steps of a run that a verification takes again, and the checkpoints among them. */
#pragma once

#include "common/files/checkpoint_folder.h"
#include "common/files/step_log.h"
#include "hptrain/invocation/run.h"

/* A checkpoint that the steps of a span have to come to. */
typedef struct span_checkpoint {
    file_path folder;
    int64_t step;
    json_t *settings;
    bool is_validated; /* it was saved after the validation of its step */
} span_checkpoint;

typedef struct checkpoint_span {
    manifest first; /* all zeros, and so of step 0, if the span begins at the starting weights */
    manifest last;
    list checkpoints;        /* span_checkpoint: all after `first`, from `last` backward */
    step_log *log;           /* of `last`. It has the conditions of every step of the span */
    int64_t tensor_parallel; /* the workers that shared each product in those steps */
    int64_t planned_steps;   /* of the schedule in the run's newest checkpoint; or 0 */
    failure change;          /* names a checkpoint that is known to have changed; or empty */
} checkpoint_span;

/* Chooses the span that the flags ask for. It refuses steps that cannot be repeated exactly. Close
 * the span in any case. */
hp_status span_open(hp_ctx *c, hptrain_run *self, checkpoint_span *out);
void span_close(checkpoint_span *self);

/* Gives the run a mesh on which the span's steps keep their bits, or refuses the job's workers. */
hp_status span_choose_mesh(hp_ctx *c, hptrain_run *self, const checkpoint_span *span);

/* If a file could not be read and one of the span's checkpoints has been removed since span_open,
 * it makes the error say so, as one that is no verdict. */
void span_explain_removal(hp_ctx *c, hptrain_run *self, const checkpoint_span *span);

/* As in "steps 101 to 200". */
phrase span_describe(const checkpoint_span *self);
