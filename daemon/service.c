/* The notifications of a Type=notify unit. */
#include "daemon/service.h"

#include <math.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "common/text/text.h"

static const double LONGEST_BEAT_INTERVAL = 5; /* the status line is renewed as often */
static const double MICROSECONDS = 1e6;
enum { BEATS_PER_WATCHDOG_PERIOD = 4 };

void service_note_ready(void) {
    sd_notify(false, "READY=1");
}

void service_note_reloading(void) {
    sd_notify(false, "RELOADING=1");
}

void service_note_stopping(void) {
    sd_notify(false, "STOPPING=1");
}

void service_note_status(const char *status) {
    failure line; /* a line break would begin another notification */
    failure_format(&line, "STATUS=%s", status);
    text_make_printable(line.text, strlen(line.text), "");
    sd_notify(false, line.text);
}

double service_beat_interval(void) {
    uint64_t period;
    if (sd_watchdog_enabled(false, &period) <= 0)
        return LONGEST_BEAT_INTERVAL;
    return fmin(LONGEST_BEAT_INTERVAL, (double)period / MICROSECONDS / BEATS_PER_WATCHDOG_PERIOD);
}

void service_note_alive(void) {
    sd_notify(false, "WATCHDOG=1");
}
