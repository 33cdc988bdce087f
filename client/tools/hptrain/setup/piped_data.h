/* Data on standard input, as `--data -` or `--val-data -` asks for. */
#pragma once

#include "hptrain/invocation/run.h"

/* Call it after joining the job. It makes standard input a file, and puts that file's path in the
 * settings. A worker whose input is empty gets that of another, or else the copy that the run has
 * kept. */
hp_status piped_data_open(hp_ctx *c, hptrain_run *self);

/* Call it after out_open. It keeps a copy beside the run's checkpoints, and has the run's
 * file of flags name that. */
hp_status piped_data_keep(hp_ctx *c, const hptrain_run *self);

/* Where the run in `out` keeps that copy. */
file_path piped_data_kept_path(const char *out);
