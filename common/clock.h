/* The time in seconds. */
#pragma once

#include <time.h>

/* For deadlines and durations. */
double clock_monotonic(void);

/* Since 1970, for people. */
double clock_unix(void);

struct timespec clock_to_timespec(double seconds);
