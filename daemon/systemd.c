/* Sends the notifications of a Type=notify unit. */
#include "daemon/systemd.h"

#include <math.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "common/text/text.h"

static const double LONGEST_INTERVAL = 5; /* the status line is renewed as often */
static const double MICROSECONDS = 1e6;
enum { PINGS_PER_WATCHDOG_PERIOD = 4 };

void systemd_notify_ready(void) {
    sd_notify(false, "READY=1");
}

void systemd_notify_reloading(void) {
    sd_notify(false, "RELOADING=1");
}

void systemd_notify_stopping(void) {
    sd_notify(false, "STOPPING=1");
}

void systemd_notify_status(const char *status) {
    failure line; /* a line break would begin another notification */
    failure_format(&line, "STATUS=%s", status);
    text_make_printable(line.text, strlen(line.text), "");
    sd_notify(false, line.text);
}

double systemd_watchdog_interval(void) {
    uint64_t period;
    if (sd_watchdog_enabled(false, &period) <= 0)
        return LONGEST_INTERVAL;
    return fmin(LONGEST_INTERVAL, (double)period / MICROSECONDS / PINGS_PER_WATCHDOG_PERIOD);
}

void systemd_notify_watchdog(void) {
    sd_notify(false, "WATCHDOG=1");
}
