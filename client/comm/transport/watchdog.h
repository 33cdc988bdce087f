/* What every wait inside a collective goes through: it ends with the job, has a deadline, and can
 * be seen from the control thread. */
#pragma once

#include <stdatomic.h>

#include "comm/control/control.h"

/* The longest sleep between two looks at the job. */
#define WATCH_NAP_SECONDS 0.02

enum { WATCH_NOBODY = -1 };

typedef struct watch {
    control *control;
    double patience;             /* hpd keeps the real deadline, since it knows who is late */
    atomic_int_fast64_t *delays; /* the job's: microseconds waited for each rank to come */
    bool is_eager;               /* this thread has nothing better to do than to spin */
    bool is_first; /* the wait is for a peer to come to the call, not for more of its data */
    failure *why;

    _Atomic double since; /* 0 unless it waits */
    atomic_int peer;
    _Atomic double awaited_since; /* when the program came to wait for this one, or 0 */
} watch;

/* Before each sleep. False with `why` if the wait has to be given up. */
bool watch_go_on(watch *self, int32_t peer);

/* How long to sleep: longer while nobody is held up, since thousands of lanes may wait at once. */
double watch_nap(const watch *self);

/* After a wait in which watch_go_on may have been called. `peer` is who kept it waiting. */
void watch_end(watch *self, int32_t peer);
