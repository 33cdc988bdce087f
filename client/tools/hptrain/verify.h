/* `hptrain verify`: takes a run's steps again, and compares each with what the run recorded. */
#pragma once

#include "hptrain/setup/span.h"

/* Call it after train_prepare. It fails unless the inputs and the first checkpoint are unchanged,
 * every step has its fingerprint, and the last leaves the bits of the last checkpoint. */
hp_status verify_steps(hp_ctx *c, hptrain_run *self, const checkpoint_span *span);
