/* The simulated launcher, around the real restart policy of `hpctl run`. */
#pragma once

#include "world.h"

/* Lets the launcher do what is due at this moment. */
void launcher_run(world *w);

/* Whether the launcher may yet start a worker. */
bool launcher_is_busy(const world *w);

/* Whether some loss may have gone without a restart. */
bool launcher_has_run_out(const world *w);
