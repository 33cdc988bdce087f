/* The time in seconds. */
#pragma once

#include <time.h>

/* The monotonic clock, for deadlines and durations. */
double clock_monotonic(void);

/* The wall clock, since 1970, for times that people see. */
double clock_unix(void);

struct timespec clock_to_timespec(double seconds);
