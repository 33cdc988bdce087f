/* `hptrain export`. */
#pragma once

#include "hptrain/invocation/run.h"

/* Writes the model to --gguf, with a Modelfile beside that, or to the folder --out. */
hp_status export_command(hp_ctx *c, hptrain_run *self);
