/* Tells systemd how hpd is doing. Outside systemd these functions do nothing. */
#pragma once

#include "common/failure.h"

void systemd_notify_ready(void);
void systemd_notify_reloading(void);
void systemd_notify_stopping(void);

/* Sets what `systemctl status` shows. */
void systemd_notify_status(const char *status);

/* Seconds between calls of systemd_notify_watchdog, which must come from the event loop itself: the
 * watchdog is there to find that stuck. */
double systemd_watchdog_interval(void);
void systemd_notify_watchdog(void);
