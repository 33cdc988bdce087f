/* The watchdog of a communicator. Every wait inside a collective call goes through it, and so ends
 * with the generation, has a deadline, and can be seen from the control thread. */
#pragma once

#include <stdatomic.h>

#include "comm/control/control.h"

/* The longest sleep, while the program is held up, between two checks that the job goes on. */
#define WATCHDOG_POLL_SECONDS 0.02

/* In place of a rank, when the wait is for hpd or for no peer in particular. */
enum { WATCHDOG_NO_PEER = -1 };

typedef struct watchdog {
    control *control;
    double timeout; /* a last resort: hpd keeps the real one, as it knows who is late */
    atomic_int_fast64_t *delays; /* by rank: microseconds waited for it to come to calls */
    bool is_foreground;          /* the waiting thread is the program's, and so may spin */
    bool is_first_round; /* the wait is for a peer to come to the call, not for more of its data */
    failure *why;

    _Atomic double since;         /* when the present wait began, or 0 */
    atomic_int peer;              /* the rank that the present wait is for */
    _Atomic double awaited_since; /* when the program began to wait for a background call, or 0 */
} watchdog;

/* To be called before each sleep. False with `why` if the wait has to be given up. */
bool watchdog_check(watchdog *self, int32_t peer);

/* How long to sleep: longer while nobody is held up, as thousands of communicators may wait. */
double watchdog_sleep_seconds(const watchdog *self);

/* Ends a wait in which watchdog_check may have been called, and charges the delay to `peer`. */
void watchdog_end_wait(watchdog *self, int32_t peer);
