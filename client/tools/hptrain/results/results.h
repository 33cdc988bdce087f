/* What --out shows of a run beside its model: TensorBoard events, a loss chart and a model card.
 * The leading worker writes them from the trainer's history, so any worker can take over. Every
 * worker calls these functions, which do nothing with --no-save. */
#pragma once

#include "hptrain/invocation/run.h"
#include "hptrain/results/tensorboard.h"

/* The events and the chart while the run goes. It starts as all zeros. A failure to write them is
 * only a warning then. */
typedef struct live_results {
    event_file events;
    double charted_at; /* or 0, before the first step */
    bool has_failed;
} live_results;

void results_add_step(hp_ctx *c, const hptrain_run *run, live_results *self,
                      const hp_step_report *report);
void results_add_validation(hp_ctx *c, const hptrain_run *run, live_results *self,
                            const hp_validation *found);
void results_close(live_results *self);

/* After a stop: brings the events and the chart up to the last step that counted. */
void results_write_stopped(hp_ctx *c, const hptrain_run *run);

/* Writes all three for a finished run. Call it before the model is exported, which then copies no
 * file of the base model's in their place. */
hp_status results_write_finished(hp_ctx *c, const hptrain_run *run, uint64_t weights_hash);
