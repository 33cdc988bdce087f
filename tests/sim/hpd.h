/* The simulated hpd: the real core, with a disk that it can lose. */
#pragma once

#include "world.h"

/* Starts hpd if that is due, ticks its clock, and delivers what has arrived for it. */
void hpd_run(world *w);

/* Gives the core one event, and carries out its update. */
void hpd_step(world *w, const core_event *event);

void hpd_crash(world *w, bool loses_disk);
void hpd_destroy(world *w);

/* The newest job, for wire_free; or NULL. */
Hpd__Job *hpd_describe_job(world *w);
