/* The event loop of `hpctl run`. */
#pragma once

#include "hpctl/run/launch.h"

/* Passes output and signals on until every process has ended, and gives hpctl's exit status.
 * With `abandon`, it stops the processes at once. */
int supervisor_run(launch *run, bool abandon);
