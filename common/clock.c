/* Reads the system's clocks. */
#include "common/clock.h"

static const double NANOSECONDS = 1e9;

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / NANOSECONDS;
}

double clock_monotonic(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double clock_unix(void) {
    return read_clock(CLOCK_REALTIME);
}

struct timespec clock_to_timespec(double seconds) {
    time_t whole = (time_t)seconds;
    return (struct timespec){.tv_sec = whole,
                             .tv_nsec = (long)((seconds - (double)whole) * NANOSECONDS)};
}
