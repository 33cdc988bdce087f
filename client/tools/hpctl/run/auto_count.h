/* `hpctl run -n auto`: chooses the number of workers. */
#pragma once

#include "hpctl/run/launch.h"

/* Sets `count` to the most that suit the machine. If the command `is_hptrain`, that chooses among
 * those that suit it, since it knows its mesh, micro-batches, memory and GPUs. Several --devices
 * get a worker each. Returns 0; or hpctl's exit status, once the reason has been told. A signal
 * ends it. */
int auto_count_choose(launch *self, bool is_hptrain);
