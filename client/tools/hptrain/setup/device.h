/* The device that a run computes on: opening it, and what is said of it. */
#pragma once

#include "hptrain/invocation/run.h"

/* Makes the context, on the device of the flags. The result may hold an error. A dry run for a GPU
 * that this host lacks gets the CPU, and still plans for the GPU. */
hp_ctx *device_create_context(hptrain_run *self);

/* Warns if --device overrides hpctl's choice, or if --math fast will have no effect. */
void device_warn_of_flags(hp_ctx *c, const hptrain_run *self);

/* Whether the context's own device is a GPU. */
bool device_is_gpu(hp_ctx *c);

/* Before the first step: names this worker's GPU. */
void device_report(hp_ctx *c);

/* After the last step: logs the GPU's peak memory, and how often the host had to step in. */
void device_report_usage(hp_ctx *c);

/* At the end: if the error is the GPU's, tells how to go on without it. */
void device_advise(hp_ctx *c, const hptrain_run *self);
