/* Keeps a worker's descriptors from the children that it forks, as a data loader does. A child that
 * outlived the worker would otherwise hide its death from hpd, and hold on to its port and its
 * shared memory. Any thread may call these. */
#pragma once

/* From now on a forked child closes the descriptor, for as long as that is the same open file.
 * A negative one is ignored. */
void fork_guard_add(int descriptor);

/* A number that is higher in a forked child than in its parent, once fork_guard_add has been
 * called. */
unsigned fork_guard_depth(void);
