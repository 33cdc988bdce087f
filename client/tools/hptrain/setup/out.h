/* The folder of --out: the checkpoints below it, and in the end the model. */
#pragma once

#include "hptrain/invocation/run.h"

/* Refuses outputs that would go on top of the inputs. */
hp_status out_check_places(hp_ctx *c, hptrain_run *self);

/* Call it once the settings are complete. It names a run that has no --out, finds what there is to
 * resume, and refuses a checkpoint that was made with other settings. */
hp_status out_open(hp_ctx *c, hptrain_run *self);

/* Loads the checkpoint that out_open has found. */
hp_status out_resume(hp_ctx *c, const hptrain_run *self);

/* Writes a checkpoint, unless this step has one, and waits for it. */
hp_status out_save_checkpoint(hp_ctx *c, const hptrain_run *self);

/* Exports the finished model, and with --lora also its adapter. */
hp_status out_save_model(hp_ctx *c, const hptrain_run *self);

/* Once the export has counted: marks the run as finished, and says where its model is. */
void out_announce_model(hp_ctx *c, const hptrain_run *self);
