/* The inputs of a run that is verified, which may no longer be where its flags say. */
#pragma once

#include "hptrain/invocation/run.h"

/* Call it before the inputs are opened. It gives the settings the present path of each that has
 * been moved or copied with the run's folder, and says which flag is needed for one that is gone.
 */
hp_status moved_inputs_find(hp_ctx *c, hptrain_run *self);
